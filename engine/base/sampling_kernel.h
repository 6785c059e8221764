#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

namespace zentf {

// How a pixel's weight falls with its distance from the place that is sampled.
enum class SamplingKernel : uint8_t {
  kLanczos1,
  kLanczos3,
  kLanczos5,
  kGaussian,
  kBox,
  kTriangle,
  kKeysCubic,
  kMitchellCubic,
};

// As ScaleAndTranslate spells them.
inline constexpr std::string_view kSamplingKernelNames[] = {"lanczos1",  "lanczos3",     "lanczos5",
                                                            "gaussian",  "box",          "triangle",
                                                            "keyscubic", "mitchellcubic"};

constexpr std::string_view NameOf(SamplingKernel kernel) {
  const auto index = static_cast<size_t>(kernel);
  return index < std::size(kSamplingKernelNames) ? kSamplingKernelNames[index] : "";
}

}  // namespace zentf
