#include "engine/compute/resizing/filters.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <span>

#include "engine/compute/resizing/pixels.h"

namespace zentf::compute {
namespace {

// Keys's cubic convolution, whose slope at a distance of 1 is `a`.
float CubicWeight(double a, float x) {
  return static_cast<float>(x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1
                                   : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a);
}

float RadiusOf(SamplingKernel kernel) {
  constexpr float kRadii[] = {1, 3, 5, 1.5F, 1, 1, 2, 2};
  static_assert(std::size(kRadii) == std::size(kSamplingKernelNames));
  return kRadii[static_cast<size_t>(kernel)];
}

float Lanczos(float radius, float x) {
  constexpr float kPi = std::numbers::pi_v<float>;
  if (x <= 1e-3) return 1;
  return radius * std::sin(kPi * x) * std::sin(kPi * x / radius) / (kPi * kPi * x * x);
}

// Of a pixel at a distance of `x`.
float WeightOf(SamplingKernel kernel, float x) {
  const float radius = RadiusOf(kernel);
  if (!(x < radius)) return 0;
  switch (kernel) {
    using enum SamplingKernel;
    case kLanczos1:
    case kLanczos3:
    case kLanczos5:
      return Lanczos(radius, x);
    case kGaussian:  // Its deviation is half a pixel.
      return static_cast<float>(std::exp(-2.0 * (x * x)));
    case kBox:
      return x == 0.5F ? 0.5F : static_cast<float>(x < 0.5F);
    case kTriangle:
      return 1 - x;
    case kKeysCubic:
      return x < 1 ? (1.5F * x - 2.5F) * x * x + 1 : ((2.5F - 0.5F * x) * x - 4) * x + 2;
    case kMitchellCubic:  // With B = C = 1/3.
      return x < 1 ? (7.0F / 6 * x - 2) * x * x + 8.0F / 9
                   : ((2 - 7.0F / 18 * x) * x - 10.0F / 3) * x + 16.0F / 9;
  }
  __builtin_unreachable();
}

// Makes them sum to 1, or else, if there is nothing to divide by, all 0.
void Normalise(std::span<float> weights) {
  const float total = std::accumulate(weights.begin(), weights.end(), 0.0F);
  const bool divides = std::abs(total) >= 1000 * std::numeric_limits<float>::min();
  for (float& weight : weights) weight = divides ? weight * (1 / total) : 0;
}

// A whole number as an index, even if it is huge or NaN.
int64_t Within(float whole, int64_t inputs) {
  return whole > 0 ? std::min(static_cast<int64_t>(std::min(whole, 0x1p62F)), inputs - 1) : 0;
}

}  // namespace

AxisFilter::AxisFilter(int64_t outputs, int64_t most_taps)
    : most_taps_(most_taps), weights_(outputs * most_taps) {
  taps_.reserve(outputs);
}

float* AxisFilter::AddOutput(int64_t first, int64_t count) {
  float* weights = weights_.data() + std::ssize(taps_) * most_taps_;
  taps_.push_back({first, count, weights});
  return weights;
}

// With half-pixel centres, taps beyond the edge are left out. Otherwise they read the edge.
AxisFilter AxisFilter::Bicubic(int64_t inputs, int64_t outputs, bool align_corners,
                               bool half_pixel_centers) {
  constexpr float kPositionsInPixel = 1024;  // TensorFlow looks the weights up in a table.
  const float half = half_pixel_centers ? 0.5F : 0;
  const float spacing = SpacingOf(inputs, outputs, align_corners);
  AxisFilter filter(outputs, 4);
  for (int64_t output = 0; output < outputs; ++output) {
    const float place = (static_cast<float>(output) + half) * spacing - half;
    const float whole = std::floor(place);
    const float share = std::rint((place - whole) * kPositionsInPixel) / kPositionsInPixel;
    const int64_t first = Within(whole - 1, inputs), count = Within(whole + 2, inputs) - first + 1;
    float* weights = filter.AddOutput(first, std::min<int64_t>(count, 4));
    for (int tap = -1; tap <= 2; ++tap) {
      const int64_t input = static_cast<int64_t>(whole) + tap;
      if (half_pixel_centers && (input < 0 || input >= inputs)) continue;
      weights[std::clamp<int64_t>(input - first, 0, std::min<int64_t>(count, 4) - 1)] +=
          CubicWeight(half_pixel_centers ? -0.5 : -0.75, std::abs(static_cast<float>(tap) - share));
    }
    if (half_pixel_centers) Normalise({weights, 4});
  }
  return filter;
}

AxisFilter AxisFilter::Area(int64_t inputs, int64_t outputs, bool align_corners) {
  const float spacing = SpacingOf(inputs, outputs, align_corners);
  const auto edge = [&](int64_t output) { return static_cast<float>(output) * spacing; };
  const auto first_of = [&](int64_t output) { return Within(std::floor(edge(output)), inputs); };
  const auto count_of = [&](int64_t output) {
    return std::max<int64_t>(Within(std::ceil(edge(output + 1)) - 1, inputs) - first_of(output),
                             0) +
           1;
  };
  int64_t most_taps = 0;
  for (int64_t output = 0; output < outputs; ++output)
    most_taps = std::max(most_taps, count_of(output));

  AxisFilter filter(outputs, most_taps);
  for (int64_t output = 0; output < outputs; ++output) {
    const float from = edge(output), to = edge(output + 1);
    const int64_t first = first_of(output), count = count_of(output);
    float* weights = filter.AddOutput(first, count);
    for (int64_t tap = 0; tap < count; ++tap) {
      // The last pixel also stands for whatever lies beyond the edge.
      const auto left = static_cast<float>(first + tap);
      const float right = tap + 1 == count ? to : left + 1;
      weights[tap] = count == 1 ? spacing : right - std::max(left, from);
    }
  }
  return filter;
}

AxisFilter AxisFilter::Of(SamplingKernel kernel, int64_t inputs, int64_t outputs,
                          Placement placement) {
  const auto spacing = static_cast<float>(1.0 / placement.scale);
  const float origin = -spacing * placement.translation;
  const float widening = placement.antialias ? std::max(spacing, 1.0F) : 1;
  const float reach = RadiusOf(kernel) * widening;
  AxisFilter filter(outputs, std::min(2 * Within(std::ceil(reach), inputs) + 1, inputs));
  for (int64_t output = 0; output < outputs; ++output) {
    const float place = (static_cast<float>(output) + 0.5F) * spacing + origin;
    const bool is_inside = place >= 0 && place <= static_cast<float>(inputs);
    const int64_t first = is_inside ? Within(std::ceil(place - reach - 0.5F), inputs) : 0;
    // Taps of weight 0 stay, since they pass a NaN on in TensorFlow.
    const int64_t count = std::min(filter.most_taps_, inputs - first);
    float* weights = filter.AddOutput(first, count);
    if (!is_inside) continue;
    const int64_t last = Within(std::floor(place + reach - 0.5F), inputs);
    for (int64_t input = first; input <= last && input < first + count; ++input) {
      const float distance = (static_cast<float>(input) + 0.5F - place) * (1 / widening);
      weights[input - first] = WeightOf(kernel, std::abs(distance));
    }
    Normalise({weights, static_cast<size_t>(count)});
  }
  return filter;
}

}  // namespace zentf::compute
