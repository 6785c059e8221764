#include "engine/compute/windows/winograd.h"

#include <algorithm>
#include <array>

#include "engine/compute/products/matmul.h"
#include "engine/compute/windows/plan_conv.h"
#include "engine/compute/windows/winograd_filter.h"
#include "engine/runtime/context.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// A larger transformed filter would come from memory at every call, and would take the process past
// twice the size of its weights.
constexpr int64_t kMostBytesForSide4 = int64_t{16} << 20;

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

WinogradSizes SizesOf(const Geometry& g, int64_t side) {
  return {.tiles = Tiling(g, side).count,
          .positions = Positions(side),
          .input_channels = g.input_channels,
          .output_channels = g.output_channels,
          .l2_bytes = GetCpu().l2_bytes};
}

// A transformed tile in each row, for each position.
struct Transformed {
  float* data;
  int64_t row;
  int64_t stride;  // From one position to the next.

  static int64_t RowFor(int64_t channels) { return RoundUp(channels, ActiveKernels().lanes); }
  // An odd number of cache lines, so that the positions fall into different cache sets.
  static int64_t StrideFor(int64_t tiles, int64_t row) { return RoundUp(tiles * row, 32) + 16; }

  Transformed From(int64_t tile) const { return {data + tile * row, row, stride}; }
};

template <int kSide>
class BlockRunner {
 public:
  BlockRunner(const Context& context, const Convolution& conv, const Image& input, float* output)
      : conv_(conv),
        g_(conv.geometry),
        tiling_(g_, kSide),
        kernels_(ActiveKernels().winograd[kSide / 4]),
        filters_(conv.filter.forms->Get(context,
                                        {PackedForms::Key::Layout::kWinograd, Positions(kSide)},
                                        [&] { return TransformFilter(context, conv, kSide); })),
        input_(input),
        output_(output),
        zeros_(g_.input_channels) {
    std::fill_n(zeros_.data(), g_.input_channels, 0.0F);
  }

  int64_t panels() const { return filters_[0].panels(); }

  // All three phases, on this thread.
  void Run(const Context& context, Range tiles, Range panels) const {
    const int64_t in_row = Transformed::RowFor(g_.input_channels);
    const int64_t out_row = Transformed::RowFor(filters_[0].ColumnsOf(panels).size());
    // Each position's products overwrite the inputs of the one before, which are still in L1.
    const int64_t stride = Transformed::StrideFor(tiles.size(), std::max(in_row, out_row));
    const Scratch buffer((kPositions + 1) * stride);
    const Transformed products = {buffer.data(), out_row, stride};
    const Transformed inputs = {buffer.data() + stride, in_row, stride};
    TransformInputs(tiles, inputs);
    for (int64_t position = 0; position < kPositions; ++position)
      MultiplyAt(context, position, tiles.size(), panels, inputs, products);
    WriteOutputs(context, tiles, panels, products);
  }

  void RunByPosition(const Context& context, const WinogradSizes& sizes,
                     const WinogradPlan& plan) const {
    const int64_t in_row = Transformed::RowFor(g_.input_channels);
    const int64_t out_row = Transformed::RowFor(g_.output_channels);
    const int64_t in_stride = Transformed::StrideFor(sizes.tiles, in_row);
    const int64_t out_stride = Transformed::StrideFor(sizes.tiles, out_row);
    const Scratch buffer(kPositions * (in_stride + out_stride), context.workspace());
    const Transformed inputs = {buffer.data(), in_row, in_stride};
    const Transformed products = {buffer.data() + kPositions * in_stride, out_row, out_stride};
    context.ParallelRanges(sizes.tiles, 2 * TransformCycles(kPositions, g_.input_channels),
                           [&](Range tiles) { TransformInputs(tiles, inputs.From(tiles.begin)); });
    context.Run(plan.launch, [&](const Context& context, int64_t task) {
      const Range tiles = plan.TilesOf(sizes, task % plan.blocks);
      const int64_t panel = task / plan.blocks % panels();
      Transformed to = products.From(tiles.begin);
      to.data += panel * filters_[0].panel_width;
      MultiplyAt(context, task / plan.blocks / panels(), tiles.size(), {panel, panel + 1},
                 inputs.From(tiles.begin), to);
    });
    context.ParallelRanges(sizes.tiles, 2 * TransformCycles(kPositions, g_.output_channels),
                           [&](const Context& context, Range tiles) {
                             WriteOutputs(context, tiles, {0, panels()},
                                          products.From(tiles.begin));
                           });
  }

 private:
  static constexpr int kWide = kSide + 2;
  static constexpr int64_t kPositions = int64_t{kWide} * kWide;

  void TransformInputs(Range tiles, const Transformed& inputs) const {
    tiling_.ForEach(tiles, [&](int64_t i, const Tiling::Corner& corner) {
      float* to = inputs.From(i).data;
      ForEachPart(corner, [&](const float* const* pixels, int64_t channels) {
        kernels_.transform_input(pixels, channels, to, inputs.stride);
        to += channels;
      });
    });
  }

  // The products start at the first column of `panels`.
  void MultiplyAt(const Context& context, int64_t position, int64_t tiles, Range panels,
                  const Transformed& inputs, const Transformed& products) const {
    const int64_t first_column = filters_[0].ColumnsOf(panels).begin;
    MultiplyBlock(
        {.a = {inputs.data + position * inputs.stride, tiles, g_.input_channels, inputs.row},
         .b = &filters_[position],
         .c = products.data + position * products.stride - first_column,
         .c_stride = products.row,
         .upcoming = filters_[(position + 1) % kPositions].From(panels.begin).words},
        {0, tiles}, panels, context.deterministic());
  }

  void WriteOutputs(const Context& context, Range tiles, Range panels,
                    const Transformed& products) const {
    const int lanes = ActiveKernels().lanes;
    const Range columns = filters_[0].ColumnsOf(panels);
    const int64_t vectors = products.row / lanes;
    const ScratchOf<bool> doubts(tiles.size() * vectors);
    bool any_doubt = false;
    const microkernels::Finish finish = conv_.epilogue->FinishAt(0, columns.begin);
    tiling_.ForEach(tiles, [&](int64_t i, const Tiling::Corner& corner) {
      any_doubt |= TransformOutput(corner, {products.From(i).data, products.stride}, columns,
                                   finish, doubts.data() + i * vectors);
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

  // Packs just these columns of the filter, and for this once, so that a rare doubt costs no
  // memory.
  void SumDirectly(const Context& context, std::span<const Tiling::Corner> corners,
                   Range columns) const {
    const int64_t channels = g_.input_channels;
    const int64_t outputs = g_.output_channels;
    const Matrix whole = conv_.FilterMatrix();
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
                             .rows = PatchRows{&patches},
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
  WinogradSizes sizes = SizesOf(conv.geometry, kSide);
  sizes.panels = runner.panels();
  const WinogradPlan plan = PlanWinograd(context.TeamFor(sizes.Cycles()), sizes);
  if (plan.by_position) return runner.RunByPosition(context, sizes, plan);
  context.Run(plan.launch, [&](const Context& context, int64_t task) {
    runner.Run(context, plan.TilesOf(sizes, task % plan.blocks),
               EvenShare(sizes.panels, plan.panel_parts, task / plan.blocks));
  });
}

bool SuitsWinograd(const Convolution& conv) {
  const Geometry& g = conv.geometry;
  const auto fits = [](const Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return fits(g.y) && fits(g.x) && conv.groups == 1 && conv.filter.forms != nullptr &&
         g.output_channels >= kLeastOutputChannels && Enabled(Feature::kWinograd);
}

struct Method {
  int side;  // 0 for direct convolution.
  double cycles;
};

// Direct convolution takes that share of its time in float32.
Method FastestMethod(const Geometry& g, double direct_share) {
  const int64_t depth = g.taps() * g.input_channels;
  const auto weights = static_cast<double>(depth * g.output_channels);
  Method best = {0,
                 direct_share * std::max(ProductCycles(g.output_pixels(), depth, g.output_channels),
                                         4 * weights / kBytesPerCycle)};
  for (const int side : {2, 4}) {
    if (side == 4 && 4 * 4 * weights > kMostBytesForSide4) continue;
    if (const double cycles = SizesOf(g, side).Cycles(); cycles < best.cycles)
      best = {side, cycles};
  }
  return best;
}

}  // namespace

int WinogradSideFor(const Convolution& conv) {
  if (!SuitsWinograd(conv)) return 0;
  const bool pairs = conv.FilterScheme().weights == WeightFormat::kBFloat16;
  const int side = FastestMethod(conv.geometry, pairs ? 0.55 : 1).side;
  const auto examine = [&] { return NeedsDirectSums(conv); };
  return side > 0 && conv.filter.forms->NeedsDirectSums(examine) ? 0 : side;
}

double FloatCyclesForPixel(const Convolution& conv) {
  Geometry one = conv.geometry;
  one.images = 1;
  const double cycles = SuitsWinograd(conv)
                            ? FastestMethod(one, 1).cycles
                            : ProductCycles(one.output_pixels(), conv.depth(), one.output_channels);
  return cycles / static_cast<double>(one.output_pixels());
}

void ConvolveWinograd(const Context& context, const Convolution& conv, int side, const Image& input,
                      float* output) {
  (side == 2 ? ConvolveInTiles<2> : ConvolveInTiles<4>)(context, conv, input, output);
}

}  // namespace zentf::compute
