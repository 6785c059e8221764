// What zentf.compile writes on the nodes of a function, in zentf/_call/rewrite.py, and zentf.export
// on those of its graph. Exported models store the first four and the last, so those cannot change.
#pragma once

#include <string_view>

namespace zentf::lowering {

// On an argument. Each overrides its environment variable for the whole function.
inline constexpr std::string_view kWeightsAttr = "_zentf_weights";
inline constexpr std::string_view kActivationsAttr = "_zentf_activations";

// On an argument: only the convolutions whose inputs have ranges are in 8 bits.
inline constexpr std::string_view kCalibratedAttr = "_zentf_calibrated";

// On a FakeQuant node: calibration has put it there. See Quantisation::IsOptional.
inline constexpr std::string_view kOptionalAttr = "_zentf_optional";

// On an argument: the mark of the function's direct call. See region_op::Wiring.
inline constexpr std::string_view kCallAttr = "_zentf_call";

// On an argument: its value, a few integers that are the same at every call.
inline constexpr std::string_view kValueAttr = "_zentf_value";

// On the source of a resource handle: its place among the variables of that call.
inline constexpr std::string_view kVariableAttr = "_zentf_variable";

// On a Const: the name of the tensor in an exported model that has its elements.
inline constexpr std::string_view kTensorAttr = "_zentf_tensor";

}  // namespace zentf::lowering
