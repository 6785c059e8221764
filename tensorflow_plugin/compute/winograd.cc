#include "tensorflow_plugin/compute/winograd.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "tensorflow_plugin/compute/matmul.h"
#include "tensorflow_plugin/runtime/threads.h"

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

int64_t Positions(int64_t side) { return (side + 2) * (side + 2); }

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

// One [input channels, output channels] matrix for each position.
PackedForms::Matrices TransformFilter(const Convolution& conv, int side) {
  const int64_t depth = conv.geometry.input_channels;
  const int64_t columns = conv.geometry.output_channels;
  const int64_t stride = RoundUp(columns, ActiveKernels().lanes);
  const Scratch taps(9 * depth * stride);
  CopyPadded({conv.filter.data, 9 * depth, columns, columns, 1, conv.filter.dtype}, taps.data(),
             stride);
  const auto transform = FilterTransform(side);
  const int64_t floats = PackedFloats(depth, columns);
  const std::shared_ptr<void> memory = AllocateWeights(Positions(side) * floats * sizeof(float));
  PackedForms::Matrices filters(Positions(side));
  ParallelRanges(Positions(side), 4.0 * static_cast<double>(floats), [&](Range positions) {
    const Scratch plain(depth * stride);
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      SmallVector<const float*, 9> rows;
      SmallVector<float, 9> factors;
      for (int tap = 0; tap < 9; ++tap) {
        const double factor =
            transform[position / (side + 2)][tap / 3] * transform[position % (side + 2)][tap % 3];
        if (factor == 0) continue;
        rows.push_back(taps.data() + tap * depth * stride);
        factors.push_back(static_cast<float>(factor));
      }
      ActiveKernels().reduce.combine({rows.data(), std::ssize(rows), factors.data()},
                                     depth * stride, plain.data());
      filters[position] = PackInto({plain.data(), depth, columns, stride},
                                   static_cast<float*>(memory.get()) + position * floats);
      filters[position].owner = memory;
    }
  });
  return filters;
}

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
  BlockRunner(const Convolution& conv, const Image& input, float* output)
      : conv_(conv),
        g_(conv.geometry),
        tiling_(g_, kSide),
        kernels_(ActiveKernels().winograd[kSide / 4]),
        filters_(conv.filter.forms->Get({PackedForms::Key::Layout::kWinograd, Positions(kSide)},
                                        [&] { return TransformFilter(conv, kSide); })),
        input_(input),
        output_(output),
        zeros_(g_.input_channels) {
    std::fill_n(zeros_.data(), g_.input_channels, 0.0F);
  }

  const Tiling& tiling() const { return tiling_; }
  int64_t panels() const { return filters_[0].panels(); }

  bool Run(Range tiles, Range panels) const {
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
      TransformInput(corner, inputs + i * in_row, stride);
    });
    for (int64_t position = 0; position < positions; ++position) {
      MultiplyBlock({.a = {inputs + position * stride, tiles.size(), g_.input_channels, in_row},
                     .b = &filters_[position],
                     .c = products + position * stride - columns.begin,
                     .c_stride = out_row,
                     .upcoming = filters_[(position + 1) % positions].From(panels.begin).words},
                    {0, tiles.size()}, panels);
    }
    bool finite = true;
    const microkernels::Finish finish = conv_.epilogue->FinishAt(0, columns.begin);
    tiling_.ForEach(tiles, [&](int64_t i, const Tiling::Corner& corner) {
      finite &= TransformOutput(corner, {products + i * out_row, stride}, columns, finish);
    });
    return finite;
  }

 private:
  void TransformInput(const Tiling::Corner& corner, float* to, int64_t stride) const {
    constexpr int kWide = kSide + 2;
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
      kernels_.transform_input(pixels, channels, to, stride);
      to += channels;
    }
  }

  bool TransformOutput(const Tiling::Corner& corner, microkernels::Source products, Range columns,
                       const microkernels::Finish& finish) const {
    const int64_t height = std::min<int64_t>(kSide, g_.y.output - corner.top);
    const int64_t width = std::min<int64_t>(kSide, g_.x.output - corner.left);
    const int64_t first = (corner.image * g_.y.output + corner.top) * g_.x.output + corner.left;
    int64_t rows[kSide * kSide];
    for (int y = 0; y < kSide; ++y) {
      const int64_t inside = y < height ? width : 0;
      const int64_t start = first + y * g_.x.output;
#pragma GCC unroll 4
      for (int x = 0; x < kSide; ++x) rows[y * kSide + x] = x < inside ? start + x : -1;
    }
    const int64_t channels = g_.output_channels;
    float* out = output_ + columns.begin;
    const bool finite = kernels_.transform_output(products.data, products.stride, rows, finish,
                                                  {out, channels, 0, columns.size()});
    for (int64_t y = 0; y < height && conv_.epilogue->NeedsCompleting(); ++y) {
      const int64_t pixel = first + y * g_.x.output;
      conv_.epilogue->Complete(pixel, columns.begin,
                               {out + pixel * channels, channels, width, columns.size()});
    }
    return finite;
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
bool ConvolveInTiles(const Convolution& conv, const Image& input, float* output) {
  const BlockRunner<kSide> runner(conv, input, output);
  const Geometry& g = conv.geometry;
  const int64_t tiles = runner.tiling().count;
  const int threads = ThreadsFor(EstimateCycles(g, kSide));
  // With too few blocks for the threads, they share out the output channels, and each transforms
  // the input for itself. That is cheaper than each reading the whole filter.
  int64_t blocks = CeilDiv(tiles, MostBlockTiles(g, kSide));
  const int64_t parts = blocks >= threads ? 1 : std::min(runner.panels(), CeilDiv(threads, blocks));
  // Blocks are cut between the GEMM's own tiles of rows.
  const int64_t grains = CeilDiv(tiles, kRowGrain);
  blocks = std::min(grains, RoundUp(blocks, CeilDiv(threads, parts)));
  std::atomic<bool> finite = true;
  ParallelFor(threads, blocks * parts, [&](int64_t task) {
    const Range share = EvenShare(grains, blocks, task % blocks);
    if (!runner.Run({share.begin * kRowGrain, std::min(tiles, share.end * kRowGrain)},
                    EvenShare(runner.panels(), parts, task / blocks))) {
      finite = false;
    }
  });
  return finite;
}

}  // namespace

int WinogradSideFor(const Convolution& conv) {
  const Geometry& g = conv.geometry;
  const auto fits = [](const Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!fits(g.y) || !fits(g.x) || conv.groups != 1 || conv.filter.forms == nullptr ||
      !Enabled(Feature::kWinograd)) {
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
  return best;
}

bool ConvolveWinograd(const Convolution& conv, int side, const Image& input, float* output) {
  return (side == 2 ? ConvolveInTiles<2> : ConvolveInTiles<4>)(conv, input, output);
}

}  // namespace zentf::compute
