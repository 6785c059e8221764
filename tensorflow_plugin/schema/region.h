// What the graph pass hands to the kernels. TensorFlow sees one op of ours, a region.
#pragma once

#include <cstdint>
#include <vector>

#include "tensorflow_plugin/schema/program.h"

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

// TensorFlow enforces no declared size or rank, so a region has versions that assume less and less.
// The first whose assumptions hold is run. The last does just what the graph says, node by node,
// so it also settles whether an input that another has rejected is at fault, and how.
struct Region {
  std::vector<Version> versions;
  // The results that in the stock graph are views of an input. No other may share its memory.
  std::vector<int32_t> views = {};
  ZENTF_FIELDS(versions, views)
};

}  // namespace zentf::schema
