// What the graph pass hands to the kernels. TensorFlow sees one op of ours, a region, whose
// attribute holds a program: a list of fused operations that runs without the executor.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "tensorflow_plugin/schema/glue.h"
#include "tensorflow_plugin/schema/math.h"

namespace zentf::schema {

// _ZentfRegion(inputs: Tin) -> (outputs: Tout), with the encoded program as a string attribute.
inline constexpr const char* kRegionOp = "_ZentfRegion";
inline constexpr const char* kInputTypesAttr = "Tin";
inline constexpr const char* kOutputTypesAttr = "Tout";
inline constexpr const char* kProgramAttr = "program";

struct Step;

// Says that the examples of a batch do not affect each other. They lie along the first axis of
// these inputs and of every result.
struct Batching {
  std::vector<int32_t> inputs;
  int64_t least_shard = 0;  // The fewest examples that are worth a run of their own.
  auto Fields() { return std::tie(inputs, least_shard); }
};

// Values are numbered as they appear: the program's inputs, then each step's outputs.
struct Program {
  int32_t inputs = 0;
  std::vector<Step> steps;
  std::vector<int32_t> results;  // Any values, inputs and repeats included.
  Batching batching = {};
  auto Fields() { return std::tie(inputs, steps, results, batching); }
};

// Runs `recipe` once for as long as the inputs keep their addresses, and marks the results as
// weights, whose packed forms the kernels then keep. Every input must come straight from
// TensorFlow, from a resource variable or a Const that is not fed. A recipe without steps only
// marks. The mark survives Layout::kIdentity and a Loop's invariants, and nothing else.
struct Weights {
  static constexpr std::string_view kName = "Weights";
  Program recipe;
  auto Fields() { return std::tie(recipe); }
};

// A while loop. Inputs: the first state, then invariants. Outputs: the last state.
// Both programs take the state and the invariants.
struct Loop {
  static constexpr std::string_view kName = "Loop";
  Program condition;  // Gives one bool.
  Program body;       // Gives the next state.
  auto Fields() { return std::tie(condition, body); }
};

// Those before Constant do a model's arithmetic.
using Operation =
    std::variant<Elementwise, MatMul, MatMulGroup, Conv, ConvChain, ConvTranspose, Pool, Resize,
                 Softmax, Reduce, Norm, Attention, Embedding, Constant, Layout, Squeeze, Pack,
                 Unpack, StridedSlice, Shape, Cast, Integer, List, Weights, Loop>;

struct Step {
  std::string name;  // Of the user's node, for errors and profiles.
  Operation operation;
  std::vector<int32_t> inputs;
  int32_t outputs = 1;
  auto Fields() { return std::tie(name, operation, inputs, outputs); }
};

// Whether it does a model's arithmetic, rather than being glue or a mark.
bool IsFused(const Operation& operation);

// "_ZentfMatMul" and so on: the name under which an operation is counted and profiled.
std::string OpName(const Operation& operation);

// The encoding lives only as long as a process's optimised graph and is never stored.
std::string Encode(const Program& program);

// Throws InvalidArgument if the bytes are cut short or come from another version of the plugin.
Program Decode(std::string_view bytes);

}  // namespace zentf::schema
