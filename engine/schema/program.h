// A list of fused operations that runs without TensorFlow's executor.
//
// Tensors are float32 unless a comment says otherwise. An `epilogue` is a formula whose input 0 is
// the operation's own result. Its other inputs follow the operation's inputs, in order. Any input
// of a formula may be of any DType but kList (it is converted to float32) and of any shape that
// broadcasts, even one that enlarges the result.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/schema/assertion.h"
#include "engine/schema/attention.h"
#include "engine/schema/boxes.h"
#include "engine/schema/elementwise.h"
#include "engine/schema/embedding.h"
#include "engine/schema/encodings.h"
#include "engine/schema/indexing.h"
#include "engine/schema/layout.h"
#include "engine/schema/list.h"
#include "engine/schema/packing.h"
#include "engine/schema/padding.h"
#include "engine/schema/products.h"
#include "engine/schema/quantisation.h"
#include "engine/schema/recurrent.h"
#include "engine/schema/reductions.h"
#include "engine/schema/resize.h"
#include "engine/schema/sampling.h"
#include "engine/schema/scans.h"
#include "engine/schema/signal.h"
#include "engine/schema/sparse.h"
#include "engine/schema/volumes.h"
#include "engine/schema/windows.h"

namespace zentf::schema {

// The one list of operations. Each needs traits() here, Infer and KeepsExamplesApart in ir/ops, and
// Make in steps; the plugin does not build until it has them.
// clang-format off
#define ZENTF_STEP_OPERATIONS(X) \
  X(Elementwise) X(MatMul) X(MatMulGroup) X(Conv) X(ConvChain) X(ConvTranspose) X(Pool) X(Resize) \
  X(Softmax) X(Reduce) X(Norm) X(Attention) X(Embedding) X(Constant) X(Layout) X(Squeeze) X(Pack) \
  X(Unpack) X(StridedSlice) X(Shape) X(Cast) X(Integer) X(List) X(Bitcast) X(GatedMatMul) X(Rotary) \
  X(DynamicReduce) X(ArgExtreme) X(Cumsum) X(TopK) X(Multinomial) X(Update) X(DynamicSlice) X(Scatter) \
  X(BatchGather) X(Where) X(Assert) X(PackCodes) X(Compress) X(MatMulTop) X(GroupNorm) X(Conv3D) \
  X(ConvTranspose3D) X(Pool3D) X(SparseReshape) X(FillEmptyRows) X(Repeat) X(Bucketize) X(Tally) \
  X(TallyProduct) X(FindLevels) X(FakeQuant) X(Quantise) X(PackFilter) X(Resample) X(Crop) \
  X(GatherNd) X(Suppress) X(SuppressByClass) X(Fourier) X(ToComplex) X(FromComplex) \
  X(FindRows) X(PackRows) X(UnpackRows) X(Magnitude) X(Span) X(Recurrent)

// With those that hold programs, which the executor runs.
#define ZENTF_OPERATIONS(X) ZENTF_STEP_OPERATIONS(X) X(Weights) X(Loop) X(Branch) X(MappedList)
// clang-format on

struct Step;

// About what the layers with weights do, from which shards are planned.
struct LayerWork {
  int64_t products = 0;  // For one example.
  int64_t outputs = 0;   // Likewise.
  int64_t weights = 0;   // That one run reads.
  int64_t layers = 0;    // One in a loop counts for each iteration.
  ZENTF_FIELDS(products, outputs, weights, layers)
};

// Says that the examples of a batch do not affect each other. They lie along the first axis of
// these inputs and of every result.
struct Batching {
  std::vector<int32_t> inputs;
  LayerWork work = {};
  ZENTF_FIELDS(inputs, work)
};

// Values are numbered as they appear: the program's inputs, then each step's outputs.
struct Program {
  int32_t inputs = 0;
  std::vector<Step> steps;
  std::vector<int32_t> results;  // Any values, inputs and repeats included.
  Batching batching = {};
  ZENTF_FIELDS(inputs, steps, results, batching)

  int64_t outputs() const { return std::ssize(results); }
};

// Runs `recipe` once for as long as its inputs stay the same, and marks the results as weights,
// whose packed forms the kernels then keep. It lies in no other step, and reads only the program's
// inputs: resource variables, and Consts that are not fed. A recipe without steps only marks. The
// mark survives being an invariant of a loop or a branch, and nothing else.
struct Weights {
  Program recipe;
  ZENTF_FIELDS(recipe)

  Traits traits() const {
    return {recipe.inputs,       recipe.outputs(), Work::kGlue,
            Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// A while loop. Inputs: the first state, then invariants. Outputs: the last state.
// Both programs take the state and the invariants.
struct Loop {
  Program condition;  // Gives one bool.
  Program body;       // Gives the next state.
  ZENTF_FIELDS(condition, body)

  bool IsSound() const {
    return condition.inputs == body.inputs && condition.outputs() == 1 &&
           body.outputs() <= body.inputs;
  }
  Traits traits() const {
    return {body.inputs,   body.outputs(),   Work::kArithmetic,
            Reuse::kNever, Fails::kOnValues, kPacksNothing};
  }
};

// Runs one of two programs. Inputs: a bool, then what both programs take.
struct Branch {
  Program if_false;
  Program if_true;
  ZENTF_FIELDS(if_false, if_true)

  bool IsSound() const {
    return if_false.inputs == if_true.inputs && if_false.outputs() == if_true.outputs();
  }
  Traits traits() const {
    return {if_true.inputs + int64_t{1},
            if_true.outputs(),
            Work::kArithmetic,
            Reuse::kNever,
            Fails::kOnValues,
            kPacksNothing};
  }
};

// The list of the items of `map`(sequence, invariants), for List::kGetItem alone. `map` treats each
// index of the first axis by itself, so it runs on one block of them at a time, as they are read.
struct MappedList {
  Program map;
  ZENTF_FIELDS(map)

  bool IsSound() const { return map.inputs >= 1 && map.outputs() == 1; }
  Traits traits() const {
    return {map.inputs, 1, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
  }
};

template <typename Unused, typename... Types>
using VariantOfRest = std::variant<Types...>;

#define ZENTF_AFTER_COMMA(Name) , Name
using Operation = VariantOfRest<void ZENTF_OPERATIONS(ZENTF_AFTER_COMMA)>;
#undef ZENTF_AFTER_COMMA

#define ZENTF_QUOTE(Name) #Name,
inline constexpr std::string_view kOperationNames[] = {ZENTF_OPERATIONS(ZENTF_QUOTE)};
#undef ZENTF_QUOTE

struct Step {
  std::string name;  // Of the user's node, for errors and profiles.
  Operation operation;
  std::vector<int32_t> inputs;
  int32_t outputs = 1;
  ZENTF_FIELDS(name, operation, inputs, outputs)
};

Traits TraitsOf(const Operation& operation);

// Whether it does a model's arithmetic, rather than being glue or a mark.
inline bool IsFused(const Operation& operation) { return TraitsOf(operation).work != Work::kGlue; }

// "_ZentfMatMul" and so on: the name under which an operation is counted and profiled.
std::string OpName(size_t index);
inline std::string OpName(const Operation& operation) { return OpName(operation.index()); }

// The operation with that place in the list, with the defaults of its fields.
Operation BlankOperation(size_t index);

}  // namespace zentf::schema
