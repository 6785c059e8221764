#include "engine/compute/windows/winograd_filter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// Weights are taken for integers if all are multiples of a power of two, and at most this many
// times it. Trained ones span more than that, even after rounding to bfloat16.
constexpr float kMostSteps = 1 << 12;

bool LiesOnGrid(const float* weights, int64_t count, int64_t stride) {
  float largest = 0;
  float step = INFINITY;
  for (int64_t i = 0; i < count; ++i) {
    const float size = std::abs(weights[i * stride]);
    if (size == 0) continue;
    // What is left without its lowest bit is zero for a power of two.
    const auto bits = std::bit_cast<uint32_t>(size);
    const float rest = (bits & 0x7fffff) != 0 ? std::bit_cast<float>(bits & (bits - 1)) : 0;
    step = std::min(step, size - rest);
    largest = std::max(largest, size);
    if (largest > step * kMostSteps) return false;
  }
  return largest > 0;
}

// Row i turns a filter's three taps into its value at point i, divided by the product of that
// point's distances to the other finite points. The last row is the point at infinity.
std::vector<std::array<double, 3>> FilterTransform(int side) {
  using microkernels::kInnerPoint;
  using microkernels::kOuterPoint;
  const std::vector<double> points =
      side == 2 ? std::vector<double>{0, 1, -1}
                : std::vector<double>{0, kInnerPoint, -kInnerPoint, kOuterPoint, -kOuterPoint};
  std::vector<std::array<double, 3>> rows;
  for (const double point : points) {
    double divisor = 1;
    for (const double other : points) divisor *= other == point ? 1 : point - other;
    rows.push_back({1 / divisor, point / divisor, point * point / divisor});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

}  // namespace

PackedForms::Matrices TransformFilter(const Context& context, const Convolution& conv, int side) {
  const int64_t depth = conv.geometry.input_channels;
  const int64_t columns = conv.geometry.output_channels;
  const int64_t stride = RoundUp(columns, ActiveKernels().lanes);
  const Scratch taps(9 * depth * stride, context.workspace());
  CopyPadded({conv.filter.data, 9 * depth, columns, columns, 1, conv.filter.dtype}, taps.data(),
             stride);
  const auto transform = FilterTransform(side);
  const int64_t floats = PackedFloats(depth, columns);
  const std::shared_ptr<void> memory = AllocateWeights(Positions(side) * floats * sizeof(float));
  PackedForms::Matrices filters(Positions(side));
  context.ParallelRanges(
      Positions(side), 4.0 * static_cast<double>(floats),
      [&](const Context& context, Range positions) {
        const Scratch plain(depth * stride);
        for (int64_t position = positions.begin; position < positions.end; ++position) {
          SmallVector<const float*, 9> rows;
          SmallVector<float, 9> factors;
          for (int tap = 0; tap < 9; ++tap) {
            const double factor = transform[position / (side + 2)][tap / 3] *
                                  transform[position % (side + 2)][tap % 3];
            if (factor == 0) continue;
            rows.push_back(taps.data() + tap * depth * stride);
            factors.push_back(static_cast<float>(factor));
          }
          ActiveKernels().reduce.combine({rows.data(), std::ssize(rows), factors.data()},
                                         depth * stride, plain.data());
          filters[position] = PackInto(context, {plain.data(), depth, columns, stride},
                                       static_cast<float*>(memory.get()) + position * floats);
          filters[position].owner = memory;
        }
      });
  return filters;
}

bool NeedsDirectSums(const Convolution& conv) {
  const int64_t rows = conv.depth();
  const int64_t columns = conv.geometry.output_channels;
  const Matrix filter = {conv.filter.data, rows, columns, columns, 1, conv.filter.dtype};
  const int64_t stride = filter.HasFloatRows() ? columns : RoundUp(columns, ActiveKernels().lanes);
  const Scratch widened(filter.HasFloatRows() ? 0 : rows * stride);
  if (!filter.HasFloatRows()) CopyPadded(filter, widened.data(), stride);
  const float* weights = filter.HasFloatRows() ? filter.floats() : widened.data();
  for (int64_t column = 0; column < columns; ++column) {
    if (LiesOnGrid(weights + column, rows, stride)) return true;
  }
  return false;
}

}  // namespace zentf::compute
