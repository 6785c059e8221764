// The number formats that a user may ask for.
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

namespace zentf {

// How packed weights are stored.
enum class WeightFormat : uint8_t { kFloat, kBFloat16, kInt8, kInt4 };
inline constexpr std::string_view kWeightFormatNames[] = {"float32", "bf16", "int8", "int4"};

constexpr std::string_view NameOf(WeightFormat format) {
  const auto index = static_cast<size_t>(format);
  return index < std::size(kWeightFormatNames) ? kWeightFormatNames[index] : "";
}

struct Precision {
  WeightFormat weights = WeightFormat::kFloat;
  bool bfloat16 = false;  // Products may round their operands to it.
};

}  // namespace zentf
