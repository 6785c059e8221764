#include "tensorflow_plugin/compute/winograd.h"

#include <algorithm>
#include <array>

#include "tensorflow_plugin/compute/matmul.h"
#include "tensorflow_plugin/compute/winograd_filter.h"
#include "tensorflow_plugin/runtime/context.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

constexpr int64_t kRowGrain = 6;

// A larger transformed filter would come from memory at every call, and would take the process past
// twice the size of its weights.
constexpr int64_t kMostBytesForSide4 = int64_t{16} << 20;

// Transforming one vector at one position, with its trip through L2.
constexpr double kTransformCycles = 4;

// Weights arrive from L3 or memory at about four bytes a cycle.
constexpr double kCyclesPerWeight = 1;

// A single channel is so often faint by chance that most tiles would be summed twice.
constexpr int64_t kLeastOutputChannels = 2;

// The output cut into square tiles, numbered over all the images.
struct Tiling {
  Tiling(const Geometry& g, int64_t tile_side)
      : side(tile_side),
        down(CeilDiv(g.y.output, side)),
        across(CeilDiv(g.x.output, side)),
        count(g.images * down * across) {}

  // The first output pixel of a tile.
  struct Corner {
    int64_t image, top, left;
  };

  // Calls visit(index within `tiles`, corner), without a division for each tile.
  template <typename Visit>
  void ForEach(Range tiles, Visit visit) const {
    Corner corner = {tiles.begin / (down * across), tiles.begin / across % down * side,
                     tiles.begin % across * side};
    for (int64_t i = 0; i < tiles.size(); ++i) {
      visit(i, corner);
      corner.left += side;
      if (corner.left < across * side) continue;
      corner.left = 0;
      corner.top += side;
      if (corner.top == down * side) corner = {corner.image + 1, 0, 0};
    }
  }

  int64_t side, down, across, count;
};

// A block of tiles goes through all three phases at once, and should stay in L2 meanwhile. But each
// block reads the whole filter, so a filter that is not in L2 needs enough tiles to hide that.
int64_t MostBlockTiles(const Geometry& g, int64_t side) {
  const int64_t l2_bytes = GetCpu().l2_bytes;
  const int64_t tile_bytes = Positions(side) * (g.input_channels + g.output_channels) * 4;
  const int64_t filter_bytes = Positions(side) * g.input_channels * g.output_channels * 4;
  if (filter_bytes <= l2_bytes / 2)
    return std::clamp<int64_t>(l2_bytes / 3 / tile_bytes / kRowGrain, 2, 8) * kRowGrain;
  return std::clamp<int64_t>(l2_bytes / 2 / tile_bytes, 4 * int64_t{ActiveKernels().lanes}, 96);
}

double EstimateCycles(const Geometry& g, int64_t side) {
  const int64_t tiles = Tiling(g, side).count;
  const int lanes = ActiveKernels().lanes;
  const auto weights = static_cast<double>(g.input_channels * g.output_channels);
  const double products = ProductCycles(tiles, g.input_channels, g.output_channels);
  const double streaming = kCyclesPerWeight * weights;
  const int64_t vectors = CeilDiv(g.input_channels, lanes) + CeilDiv(g.output_channels, lanes);
  // Prefetching overlaps most of the shorter of the two.
  return static_cast<double>(Positions(side)) *
         (std::max(products, streaming) + 0.25 * std::min(products, streaming) +
          kTransformCycles * static_cast<double>(tiles * vectors));
}

template <int kSide>
class BlockRunner {
 public:
  BlockRunner(const Context& context, const Convolution& conv, const Image& input, float* output)
      : conv_(conv),
        g_(conv.geometry),
        tiling_(g_, kSide),
        kernels_(ActiveKernels().winograd[kSide / 4]),
        filters_(conv.filter.forms->Get({PackedForms::Key::Layout::kWinograd, Positions(kSide)},
                                        [&] { return TransformFilter(context, conv, kSide); })),
        input_(input),
        output_(output),
        zeros_(g_.input_channels) {
    std::fill_n(zeros_.data(), g_.input_channels, 0.0F);
  }

  const Tiling& tiling() const { return tiling_; }
  int64_t panels() const { return filters_[0].panels(); }

  void Run(const Context& context, Range tiles, Range panels) const {
    const int lanes = ActiveKernels().lanes;
    const Range columns = filters_[0].ColumnsOf(panels);
    const int64_t in_row = RoundUp(g_.input_channels, lanes);
    const int64_t out_row = RoundUp(columns.size(), lanes);
    // An odd number of cache lines apart, so that the positions fall into different cache sets.
    const int64_t in_stride = RoundUp(tiles.size() * in_row, 32) + 16;
    const int64_t out_stride = RoundUp(tiles.size() * out_row, 32) + 16;
    const int64_t positions = std::ssize(filters_);
    // Each position's products overwrite the inputs of the one before, which are still in L1.
    const int64_t stride = std::max(in_stride, out_stride);
    const Scratch buffer((positions + 1) * stride);
    float* products = buffer.data();
    float* inputs = products + stride;

    tiling_.ForEach(tiles, [&](int64_t i, const Tiling::Corner& corner) {
      float* to = inputs + i * in_row;
      ForEachPart(corner, [&](const float* const* pixels, int64_t channels) {
        kernels_.transform_input(pixels, channels, to, stride);
        to += channels;
      });
    });
    for (int64_t position = 0; position < positions; ++position) {
      MultiplyBlock({.a = {inputs + position * stride, tiles.size(), g_.input_channels, in_row},
                     .b = &filters_[position],
                     .c = products + position * stride - columns.begin,
                     .c_stride = out_row,
                     .upcoming = filters_[(position + 1) % positions].From(panels.begin).words},
                    {0, tiles.size()}, panels, context.deterministic());
    }
    const int64_t vectors = out_row / lanes;
    const ScratchOf<bool> doubts(tiles.size() * vectors);
    bool any_doubt = false;
    const microkernels::Finish finish = conv_.epilogue->FinishAt(0, columns.begin);
    tiling_.ForEach(tiles, [&](int64_t i, const Tiling::Corner& corner) {
      any_doubt |= TransformOutput(corner, {products + i * out_row, stride}, columns, finish,
                                   doubts.data() + i * vectors);
    });
    for (int64_t panel = panels.begin; any_doubt && panel < panels.end; ++panel) {
      const Range own = filters_[0].ColumnsOf({panel, panel + 1});
      std::vector<Tiling::Corner> doubtful;
      tiling_.ForEach(tiles, [&](int64_t i, const Tiling::Corner& corner) {
        const bool* first = doubts.data() + i * vectors + (own.begin - columns.begin) / lanes;
        if (std::count(first, first + CeilDiv(own.size(), lanes), true) > 0)
          doubtful.push_back(corner);
      });
      if (!doubtful.empty()) SumDirectly(context, doubtful, own);
    }
  }

 private:
  static constexpr int kWide = kSide + 2;

  // Packs just these columns of the filter, and for this once, so that a rare doubt costs no
  // memory.
  void SumDirectly(const Context& context, std::span<const Tiling::Corner> corners,
                   Range columns) const {
    const int64_t channels = g_.input_channels;
    const int64_t outputs = g_.output_channels;
    const Matrix whole = {conv_.filter.data, conv_.depth(), outputs, outputs, 1,
                          conv_.filter.dtype};
    const Scratch memory(PackedFloats(whole.rows, columns.size()));
    const PackedMatrix filter =
        PackInto(context, whole.Block({0, whole.rows}, columns), memory.data());

    const int64_t row = kWide * channels;
    const Scratch tile(kWide * row);
    const Scratch sums(kSide * kSide * columns.size());
    Patches patches = {{kSide, kSide}, {row, channels}, {}};
    for (int64_t y = 0; y < 3; ++y) patches.runs.push_back({y * row, y * row + 3 * channels});
    for (const Tiling::Corner& corner : corners) {
      float* to = tile.data();
      ForEachPart(corner, [&](const float* const* pixels, int64_t count) {
        for (int i = 0; i < kWide * kWide; ++i) std::copy_n(pixels[i], count, to + i * channels);
        to += count;
      });
      MultiplyHere(context, {.a = {tile.data(), kSide * kSide, whole.rows, channels},
                             .patches = &patches,
                             .b = &filter,
                             .c = sums.data(),
                             .c_stride = columns.size()});
      const auto [first, height, width] = OutputOf(corner);
      for (int64_t y = 0; y < height; ++y) {
        const int64_t pixel = first + y * g_.x.output;
        conv_.epilogue->Apply(
            pixel, columns.begin, {sums.data() + y * kSide * columns.size(), columns.size()},
            {output_ + pixel * outputs + columns.begin, outputs, width, columns.size()});
      }
    }
  }

  // The number of a tile's first output pixel, and how much of it is inside the image.
  std::array<int64_t, 3> OutputOf(const Tiling::Corner& corner) const {
    return {(corner.image * g_.y.output + corner.top) * g_.x.output + corner.left,
            std::min<int64_t>(kSide, g_.y.output - corner.top),
            std::min<int64_t>(kSide, g_.x.output - corner.left)};
  }

  // Calls visit(the tile's input pixels, channels) for each part of the image.
  template <typename Visit>
  void ForEachPart(const Tiling::Corner& corner, Visit visit) const {
    const int64_t top = corner.top - g_.y.pad;
    const int64_t left = corner.left - g_.x.pad;
    const int64_t width = g_.x.input;
    const float* zeros = zeros_.data();
    for (const auto [data, channels] : input_.parts) {
      const float* pixels[kWide * kWide];
      for (int y = 0; y < kWide; ++y) {
        const uint64_t inside = g_.y.Inside(top + y) ? width : 0;
        int64_t offset = ((corner.image * g_.y.input + top + y) * width + left) * channels;
#pragma GCC unroll 6
        for (int x = 0; x < kWide; ++x, offset += channels) {
          pixels[y * kWide + x] = static_cast<uint64_t>(left + x) < inside ? data + offset : zeros;
        }
      }
      visit(pixels, channels);
    }
  }

  bool TransformOutput(const Tiling::Corner& corner, microkernels::Source products, Range columns,
                       const microkernels::Finish& finish, bool* doubts) const {
    const auto [first, height, width] = OutputOf(corner);
    int64_t rows[kSide * kSide];
    for (int y = 0; y < kSide; ++y) {
      const int64_t inside = y < height ? width : 0;
      const int64_t start = first + y * g_.x.output;
#pragma GCC unroll 4
      for (int x = 0; x < kSide; ++x) rows[y * kSide + x] = x < inside ? start + x : -1;
    }
    const int64_t channels = g_.output_channels;
    float* out = output_ + columns.begin;
    const bool any_doubt = kernels_.transform_output(products.data, products.stride, rows, finish,
                                                     {out, channels, 0, columns.size()}, doubts);
    for (int64_t y = 0; y < height && conv_.epilogue->NeedsCompleting(); ++y) {
      const int64_t pixel = first + y * g_.x.output;
      conv_.epilogue->Complete(pixel, columns.begin,
                               {out + pixel * channels, channels, width, columns.size()});
    }
    return any_doubt;
  }

  const Convolution& conv_;
  const Geometry& g_;
  const Tiling tiling_;
  const microkernels::WinogradKernels& kernels_;
  const PackedForms::Matrices& filters_;
  const Image& input_;
  float* output_;
  const Scratch zeros_;
};

template <int kSide>
void ConvolveInTiles(const Context& context, const Convolution& conv, const Image& input,
                     float* output) {
  const BlockRunner<kSide> runner(context, conv, input, output);
  const Geometry& g = conv.geometry;
  const int64_t tiles = runner.tiling().count;
  const int threads = context.ThreadsFor(EstimateCycles(g, kSide));
  // With too few blocks for the threads, they share out the output channels, and each transforms
  // the input for itself. That is cheaper than each reading the whole filter.
  int64_t blocks = CeilDiv(tiles, MostBlockTiles(g, kSide));
  const int64_t parts = blocks >= threads ? 1 : std::min(runner.panels(), CeilDiv(threads, blocks));
  // Blocks are cut between the GEMM's own tiles of rows.
  const int64_t grains = CeilDiv(tiles, kRowGrain);
  blocks = std::min(grains, RoundUp(blocks, CeilDiv(threads, parts)));
  context.ParallelFor(threads, blocks * parts, [&](const Context& context, int64_t task) {
    const Range share = EvenShare(grains, blocks, task % blocks);
    runner.Run(context, {share.begin * kRowGrain, std::min(tiles, share.end * kRowGrain)},
               EvenShare(runner.panels(), parts, task / blocks));
  });
}

}  // namespace

int WinogradSideFor(const Convolution& conv) {
  const Geometry& g = conv.geometry;
  const auto fits = [](const Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!fits(g.y) || !fits(g.x) || conv.groups != 1 || conv.filter.forms == nullptr ||
      g.output_channels < kLeastOutputChannels || !Enabled(Feature::kWinograd)) {
    return 0;
  }
  const auto weights = static_cast<double>(conv.depth() * g.output_channels);
  const bool pairs = conv.filter.bfloat16 && PairsPay(conv.depth(), g.output_channels);
  double best_cycles = std::max(ProductCycles(g.output_pixels(), conv.depth(), g.output_channels),
                                kCyclesPerWeight * weights) *
                       (pairs ? 0.55 : 1);
  int best = 0;
  for (const int side : {2, 4}) {
    if (side == 4 && 4 * 4 * weights > kMostBytesForSide4) continue;
    if (const double cycles = EstimateCycles(g, side); cycles < best_cycles) {
      best = side;
      best_cycles = cycles;
    }
  }
  const auto examine = [&] { return NeedsDirectSums(conv); };
  return best > 0 && conv.filter.forms->NeedsDirectSums(examine) ? 0 : best;
}

void ConvolveWinograd(const Context& context, const Convolution& conv, int side, const Image& input,
                      float* output) {
  (side == 2 ? ConvolveInTiles<2> : ConvolveInTiles<4>)(context, conv, input, output);
}

}  // namespace zentf::compute
