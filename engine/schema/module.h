// What the compiler hands to the executor.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/schema/program.h"

namespace zentf::schema {

// A number that can be read off one of a module's inputs.
struct Measure {
  ZENTF_ENUM(Kind, kRank, kSize, kElement)
  Kind kind = Kind::kRank;
  int32_t input = 0;
  int32_t index = 0;  // Of the axis, or of the element of an integer tensor.
  ZENTF_FIELDS(kind, input, index)
};

// measure = offset + factor * (the product of `terms`)
struct Assumption {
  Measure measure;
  int64_t offset = 0;
  int64_t factor = 0;
  std::vector<Measure> terms = {};
  ZENTF_FIELDS(measure, offset, factor, terms)
};

// A program that is right for the inputs of which its assumptions hold.
//
// Take `x + y`, where both are declared as [1, 8]. Rules may then treat the sum as one of equal
// shapes, so the first version assumes size(x, 0) = 1, size(y, 0) = 1 and so on. A host that does
// not enforce its declarations may bring an x of [3, 8]. That call passes over the first version,
// and runs one that was compiled without those sizes, and so broadcasts y.
struct Version {
  std::vector<Assumption> assumptions;
  Program program;
  ZENTF_FIELDS(assumptions, program)
};

struct Input {
  DType dtype = DType::kFloat;
  std::vector<int32_t> order = {};  // Of the host's axes in the program's tensor. None means as is.
  ZENTF_FIELDS(dtype, order)
};

// An input whose next value is one of the results. A call may write that to the input's memory.
struct State {
  int32_t input = 0;
  int32_t result = 0;
  ZENTF_FIELDS(input, result)
};

// A host may not enforce the sizes and ranks that it declares, so a module has versions that assume
// less and less. The first whose assumptions hold is run. The last may do just what the host's
// graph says, node by node. Then it also settles whether an input that another version has rejected
// is at fault, and how.
struct Module {
  std::vector<Version> versions;
  // The results that in the host's graph are views of an input. No other may share its memory.
  std::vector<int32_t> views = {};
  std::vector<State> states = {};
  // Needed only for calls with executor::Buffers. The states' results then come after all others.
  std::vector<Input> inputs = {};
  ZENTF_FIELDS(versions, views, states, inputs)
};

// Whether the state's next value is itself, with some parts overwritten.
bool IsUpdatedInParts(const Program& program, State state);

}  // namespace zentf::schema
