// The one op that the graph pass writes, and whose kernel is in tf_ops/region.cc:
//
//   _ZentfRegion(inputs: Tin) -> (outputs: Tout)
#pragma once

#include <cstdint>
#include <vector>

namespace zentf::region_op {

inline constexpr const char* kName = "_ZentfRegion";
inline constexpr const char* kInputTypesAttr = "Tin";
inline constexpr const char* kOutputTypesAttr = "Tout";
inline constexpr const char* kProgramAttr = "program";  // An encoded schema::Module.
// The type of the elements of each input that is a variable's handle.
inline constexpr const char* kTableTypesAttr = "table_types";
// The module's states that the region may write. Their variables' handles follow its other inputs.
inline constexpr const char* kInPlaceAttr = "in_place";

// Where a function gets one of its region's inputs.
struct Feed {
  enum class Kind : uint8_t { kArgument, kVariable, kConstant };
  Kind kind = Kind::kArgument;
  int32_t index = 0;  // Of the argument or the variable.
};

// How a region that is the whole of a function from zentf.compile is called in its place.
struct Wiring {
  int64_t mark = 0;  // Of the tf_ops::DirectCall. With 0 there is none.
  std::vector<Feed> feeds = {};
  std::vector<int32_t> results = {};  // The region's output for each result of the function.
};

// The attributes that hold a Wiring.
inline constexpr const char* kMarkAttr = "mark";
inline constexpr const char* kFeedsAttr = "feeds";  // The kind and the index of each.
inline constexpr const char* kResultsAttr = "results";

}  // namespace zentf::region_op
