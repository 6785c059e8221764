#include "engine/compute/windows/narrow_groups.h"

#include <bit>
#include <utility>

#include "engine/compute/windows/depthwise.h"

namespace zentf::compute {
namespace {

// From [height, width, input of a group, channels] to [height, exchange, width, channels]; see
// microkernels::GroupedRow. It has so few weights that a cached copy would gain nothing.
void ArrangeByExchange(const Convolution& conv, int64_t in_group, float* arranged) {
  const Geometry& g = conv.geometry;
  const int64_t channels = g.output_channels;
  const auto* filter = static_cast<const float*>(conv.filter.data);
  for (int64_t y = 0; y < g.y.taps; ++y) {
    for (int64_t exchange = 0; exchange < in_group; ++exchange) {
      for (int64_t x = 0; x < g.x.taps; ++x) {
        const float* tap = filter + (y * g.x.taps + x) * in_group * channels;
        for (int64_t c = 0; c < channels; ++c)
          *arranged++ = tap[((c ^ exchange) & (in_group - 1)) * channels + c];
      }
    }
  }
}

}  // namespace

bool HasNarrowGroups(const Convolution& conv) {
  const Geometry& g = conv.geometry;
  const auto in_group = static_cast<uint64_t>(g.input_channels / conv.groups);
  return conv.groups > 1 && g.input_channels == g.output_channels && in_group > 1 &&
         std::has_single_bit(in_group) &&
         std::cmp_less(in_group, microkernels::ActiveKernels().lanes);
}

void ConvolveNarrowGroups(const Context& context, const Convolution& conv, const float* input,
                          float* output) {
  const Geometry& g = conv.geometry;
  const int64_t channels = g.output_channels, in_group = channels / conv.groups;
  const Scratch arranged(g.taps() * in_group * channels, context.workspace());
  ArrangeByExchange(conv, in_group, arranged.data());
  ForEachDepthwisePiece(context, conv, output, [&](DepthwisePieces pieces) {
    pieces([&](int64_t row, Range pixels) {
      const float* image = input + row / g.y.output * g.y.input * g.input_row();
      SmallVector<const float*> once;
      auto windows =
          WindowsOf(conv, row, pixels, [&](int64_t y) { return image + y * g.input_row(); }, once);
      SmallVector<const float*, 32> inputs;
      for (const float* each : once) {
        for (int64_t exchange = 0; exchange < in_group; ++exchange) inputs.push_back(each);
      }
      windows.inputs = inputs.data();
      windows.filter_rows *= in_group;
      const int64_t first_tap = g.y.TapsInside(row % g.y.output).begin * g.x.taps;
      windows.filter = arranged.data() + first_tap * in_group * channels;

      const int64_t first = row * g.x.output + pixels.begin;
      float* const out = output + first * channels;
      microkernels::ActiveKernels().grouped(
          {{windows, out, conv.epilogue->FinishAt(first, 0)}, in_group});
      conv.epilogue->Complete(first, 0, {out, channels, pixels.size(), channels});
    });
  });
}

}  // namespace zentf::compute
