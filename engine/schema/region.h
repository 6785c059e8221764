// What the graph pass hands to the kernels. TensorFlow sees one op of ours, a region.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/schema/program.h"

namespace zentf::schema {

// _ZentfRegion(inputs: Tin) -> (outputs: Tout), with the encoded Region as a string attribute.
inline constexpr const char* kRegionOp = "_ZentfRegion";
inline constexpr const char* kInputTypesAttr = "Tin";
inline constexpr const char* kOutputTypesAttr = "Tout";
inline constexpr const char* kProgramAttr = "program";

// A number that can be read off one of a region's inputs.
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
struct Version {
  std::vector<Assumption> assumptions;
  Program program;
  ZENTF_FIELDS(assumptions, program)
};

// Where a function gets one of its region's inputs.
struct Feed {
  ZENTF_ENUM(Kind, kArgument, kVariable, kConstant)
  Kind kind = Kind::kArgument;
  int32_t index = 0;  // Of the argument or the variable.
  ZENTF_FIELDS(kind, index)
};

// How a region that is the whole of a function from zentf.compile is called in its place.
struct Wiring {
  int64_t mark = 0;  // Of the tf_ops::DirectCall. With 0 there is none.
  std::vector<Feed> feeds = {};
  std::vector<int32_t> results = {};  // The region's output for each result of the function.
  ZENTF_FIELDS(mark, feeds, results)
};

// TensorFlow enforces no declared size or rank, so a region has versions that assume less and less.
// The first whose assumptions hold is run. The last does just what the graph says, node by node,
// so it also settles whether an input that another has rejected is at fault, and how.
struct Region {
  std::vector<Version> versions;
  // The results that in the stock graph are views of an input. No other may share its memory.
  std::vector<int32_t> views = {};
  Wiring wiring = {};
  ZENTF_FIELDS(versions, views, wiring)
};

}  // namespace zentf::schema
