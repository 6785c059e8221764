#include "engine/compute/windows/conv_chain.h"

#include <algorithm>

#include "engine/compute/products/matmul.h"
#include "engine/compute/windows/depthwise.h"
#include "engine/compute/windows/plan_conv.h"
#include "engine/compute/windows/winograd.h"
#include "engine/runtime/context.h"

namespace zentf::compute {
namespace {

// Enough pixels in a band for the products to fill their tiles and reuse their weights.
int64_t BandPixels() { return int64_t{6} * microkernels::ActiveKernels().lanes; }

// A strip expands again the rows that it shares with its neighbour, so it should be several times
// as tall as that overlap.
constexpr int64_t kStripRowsPerSharedRow = 6;

int64_t WeightBytes(const Convolution* conv) {
  return conv != nullptr ? conv->depth() * conv->geometry.output_channels * 4 : 0;
}

double RowCycles(const Convolution* conv, int64_t rows) {
  if (conv == nullptr) return 0;
  const Geometry& g = conv->geometry;
  const double epilogue = conv->epilogue->CyclesPerElement() *
                          static_cast<double>(g.output_pixels() * g.output_channels);
  return (ProductCycles(g.output_pixels(), conv->depth(), g.output_channels) + epilogue) /
         static_cast<double>(rows);
}

ChainSizes SizesOf(const ConvChain& chain) {
  const Geometry& g = chain.depthwise->geometry;
  const int64_t shared =
      chain.expand != nullptr ? std::max<int64_t>(0, g.y.reach() - g.y.stride) : 0;
  const int64_t rows = g.images * g.y.output;
  return {
      .images = g.images,
      .rows = g.y.output,
      .least_rows = std::max(CeilDiv(shared * kStripRowsPerSharedRow, g.y.stride),
                             CeilDiv(BandPixels(), g.x.output)),
      .shared_rows = static_cast<double>(shared) / static_cast<double>(g.y.stride),
      .expand_cycles = RowCycles(chain.expand, rows),
      .other_cycles = DepthwiseRowCycles(*chain.depthwise) + RowCycles(chain.project, rows),
      .middle_floats =
          static_cast<double>((chain.expand != nullptr ? g.y.stride * g.input_row() : 0) +
                              (chain.project != nullptr ? g.output_row() : 0)),
      .weights = static_cast<double>(WeightBytes(chain.expand) + WeightBytes(chain.project)) / 4};
}

class BandRunner {
 public:
  BandRunner(const Context& context, const ConvChain& chain, const float* input, float* output)
      : depthwise_(*chain.depthwise),
        g_(depthwise_.geometry),
        input_(input),
        image_(input, (chain.expand != nullptr ? chain.expand->geometry : g_).input_channels),
        output_(output),
        band_rows_(CeilDiv(BandPixels(), g_.x.output)),
        ring_rows_(std::min(g_.y.input, (band_rows_ - 1) * g_.y.stride + g_.y.reach())) {
    if (chain.expand != nullptr) expand_.emplace(context, *chain.expand, image_);
    if (chain.project == nullptr) return;
    project_.emplace(context, *chain.project, image_);  // Each band brings its own input.
    output_row_ = chain.project->geometry.output_row();
  }

  // Output rows of one image.
  void Run(const Context& context, int64_t image, Range rows) const {
    const Scratch ring(expand_ ? ring_rows_ * g_.input_row() : 0);
    const Scratch filtered(project_ ? band_rows_ * g_.output_row() : 0);
    const auto input_row = [&](int64_t y) {
      return expand_ ? ring.data() + y % ring_rows_ * g_.input_row()
                     : input_ + (image * g_.y.input + y) * g_.input_row();
    };
    int64_t expanded = 0;
    for (int64_t y = rows.begin; y < rows.end; y += band_rows_) {
      const int64_t height = std::min(band_rows_, rows.end - y);
      if (expand_) {
        const int64_t needed = std::min(g_.y.input, g_.y.At(y + height - 1, g_.y.taps - 1) + 1);
        Expand(context, image, {std::max(expanded, g_.y.At(y, 0)), needed}, ring.data());
        expanded = std::max(expanded, needed);
      }
      const int64_t first = image * g_.y.output + y;
      float* band = project_ ? filtered.data() : output_ + first * output_row_;
      for (int64_t i = 0; i < height; ++i) {
        DepthwiseRow(depthwise_, first + i, input_row, band + i * g_.output_row());
      }
      if (!project_) continue;
      Gemm gemm = project_->GemmOf(0, {0, height * g_.x.output}, output_ + first * output_row_);
      gemm.a.data = band;
      gemm.first_row = first * g_.x.output;
      MultiplyHere(context, gemm);
    }
  }

 private:
  void Expand(const Context& context, int64_t image, Range rows, float* ring) const {
    for (int64_t y = rows.begin, count = 0; y < rows.end; y += count) {
      count = std::min(rows.end - y, ring_rows_ - y % ring_rows_);
      const int64_t first = (image * g_.y.input + y) * g_.x.input;
      MultiplyHere(context, expand_->GemmOf(0, {first, first + count * g_.x.input},
                                            ring + y % ring_rows_ * g_.input_row()));
    }
  }

  const Convolution& depthwise_;
  const Geometry& g_;
  const float* input_;
  const Image image_;
  float* output_;
  int64_t band_rows_;
  int64_t ring_rows_;  // Expanded row y lives in row y % ring_rows_ of a ring.
  int64_t output_row_ = g_.output_row();
  std::optional<DirectConvolution> expand_;
  std::optional<DirectConvolution> project_;
};

}  // namespace

Launch PlanBands(const Context& context, const ConvChain& chain) {
  const Geometry& g = chain.depthwise->geometry;
  const Convolution* expand = chain.expand;
  const Convolution* project = chain.project;
  if (!chain.depthwise->IsDepthwise() || g.input_channels != g.output_channels ||
      (expand != nullptr && (expand->groups != 1 || WinogradSideFor(*expand) > 0)) ||
      (project != nullptr && (project->groups != 1 || !project->IsPointwise()))) {
    return {};
  }
  // The levels of a whole image are not known band by band.
  if (expand != nullptr && !expand->ReadsSinglePixels() && expand->Integers()) return {};
  // Every band reads all the weights, so they must stay in L2 beside it.
  if (WeightBytes(expand) + WeightBytes(project) > GetCpu().l2_bytes / 2) return {};
  const ChainSizes sizes = SizesOf(chain);
  return PlanStrips(context.TeamFor(sizes.Cycles()), sizes);
}

void ConvolveInBands(const Context& context, const ConvChain& chain, const Launch& strips,
                     const float* input, float* output) {
  const BandRunner runner(context, chain, input, output);
  const int64_t height = chain.depthwise->geometry.y.output;
  context.Run(strips, [&](const Context& context, int64_t strip) {
    const Range rows = EvenShare(chain.depthwise->geometry.images * height, strips.tasks, strip);
    for (int64_t image = rows.begin / height; image * height < rows.end; ++image) {
      runner.Run(context, image,
                 {std::max<int64_t>(0, rows.begin - image * height),
                  std::min(height, rows.end - image * height)});
    }
  });
}

}  // namespace zentf::compute
