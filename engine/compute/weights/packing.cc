#include "engine/compute/weights/packing.h"

#include <algorithm>
#include <atomic>

#include "engine/compute/weights/compression.h"
#include "engine/compute/weights/symmetric.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// A deep and narrow matrix has few panels, so threads share pieces of them.
constexpr int64_t kPieceDepth = 512;

int64_t FullPanelWidth() {
  return int64_t{ActiveKernels().gemm.panel_vectors} * ActiveKernels().lanes;
}

// A last panel of a single vector runs at half speed. In a narrow matrix that matters, and three
// vectors to a panel often avoid it: 144 columns are 3 + 3 + 3 vectors of 16 and not 4 + 4 + 1.
int64_t PanelWidthFor(int64_t columns) {
  const microkernels::Kernels& kernels = ActiveKernels();
  const int64_t vectors = std::max<int64_t>(1, CeilDiv(columns, kernels.lanes));
  if (vectors <= kernels.gemm.widest_tile) return vectors * kernels.lanes;
  const int64_t full = kernels.gemm.panel_vectors;
  const bool thirds =
      vectors < 16 && vectors % full != 0 && vectors % full <= full / 2 && vectors % 3 != 1;
  return (thirds ? 3 : full) * kernels.lanes;
}

PackedMatrix Describe(int64_t depth, int64_t columns, const Shaping& shaping) {
  const WeightFormat format = shaping.format;
  const int64_t width = format == WeightFormat::kFloat ? PanelWidthFor(columns) : FullPanelWidth();
  const int64_t group_rows = CeilDiv(shaping.group_depth, ValuesPerWord(format));
  const int64_t word_rows =
      depth == 0 ? 0 : RoundUp(CeilDiv(shaping.depth, ValuesPerWord(format)), group_rows);
  return {{.depth = depth,
           .columns = columns,
           .panel_width = width,
           .format = format,
           .layout = {.word_rows = word_rows,
                      .group_rows = group_rows,
                      .narrow_scales = shaping.narrow_scales},
           .row_stride = width,
           .panel_stride = word_rows * width},
          nullptr};
}

PackedMatrix DescribeFloats(const Matrix& matrix) {
  return Describe(matrix.rows, matrix.columns,
                  {WeightFormat::kFloat, matrix.rows, matrix.rows, false});
}

void CopyPanel(const Matrix& matrix, const PackedMatrix& packed, int64_t panel, float* to) {
  const Range columns = packed.ColumnsOf({panel, panel + 1});
  if (RoundUp(columns.size(), ActiveKernels().lanes) < packed.panel_width) {
    std::fill_n(to, matrix.rows * packed.panel_width, 0.0F);
  }
  CopyPadded(matrix.Block({0, matrix.rows}, columns), to, packed.panel_width);
}

PackedMatrix PackOwning(const Context& context, const Matrix& matrix,
                        FunctionRef<std::shared_ptr<void>(size_t)> allocate) {
  auto memory = allocate(PackedFloats(matrix.rows, matrix.columns) * sizeof(float));
  PackedMatrix packed = PackInto(context, matrix, static_cast<float*>(memory.get()));
  packed.owner = std::move(memory);
  return packed;
}

}  // namespace

void CopyPadded(const Matrix& matrix, float* to, int64_t stride) {
  const microkernels::Kernels& kernels = ActiveKernels();
  const microkernels::Target target = {to, stride, matrix.rows, matrix.columns};
  if (matrix.HasFloatRows())
    return kernels.pack.copy_padded({matrix.floats(), matrix.row_stride}, target);
  if (matrix.Transposed().HasFloatRows()) {
    return kernels.pack.transpose_padded({matrix.floats(), matrix.column_stride}, target);
  }
  const auto copy = [&](const auto* values) {
    for (int64_t row = 0; row < matrix.rows; ++row, values += matrix.row_stride, to += stride) {
      for (int64_t i = 0; i < matrix.columns; ++i) {
        to[i] = static_cast<float>(values[i * matrix.column_stride]);
      }
      std::fill(to + matrix.columns, to + RoundUp(matrix.columns, kernels.lanes), 0.0F);
    }
  };
  if (matrix.dtype == DType::kFloat) return copy(matrix.floats());
  if (matrix.dtype == DType::kHalf) return copy(static_cast<const Half*>(matrix.data));
  copy(static_cast<const BFloat16*>(matrix.data));
}

microkernels::Panels PanelLayout::From(int64_t panel) const {
  microkernels::Panels rest = layout;
  rest.words += panel * panel_stride;
  if (rest.scales != nullptr)
    rest.scales += panel * (rest.word_rows / rest.group_rows) * floats_for_group();
  return rest;
}

int64_t SymmetricPanelWidth(int64_t columns) {
  return std::min(PanelWidthFor(columns), FullPanelWidth());
}

int64_t PackedFloats(int64_t depth, int64_t columns) {
  return depth * RoundUp(columns, PanelWidthFor(columns));
}

PackedMatrix PackInto(const Context& context, const Matrix& matrix, float* memory) {
  PackedMatrix packed = DescribeFloats(matrix);
  packed.layout.words = memory;
  const int64_t pieces = std::max<int64_t>(1, matrix.rows / kPieceDepth);
  const double cycles =
      0.5 * static_cast<double>(packed.panel_stride) / static_cast<double>(pieces);
  context.ParallelRanges(packed.panels() * pieces, cycles, [&](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t panel = task / pieces;
      const Range depth = EvenShare(matrix.rows, pieces, task % pieces);
      CopyPanel(matrix.Block(depth, {0, matrix.columns}), packed, panel,
                memory + panel * packed.panel_stride + depth.begin * packed.panel_width);
    }
  });
  return packed;
}

PackedMatrix PackForOneCall(const Context& context, const Matrix& matrix) {
  return PackOwning(context, matrix, [&](size_t bytes) { return context.Allocate(bytes); });
}

std::optional<PackedMatrix> PackPanels(const Context& context, int64_t depth, int64_t columns,
                                       const Shaping& shaping, PanelFiller fill) {
  PackedMatrix packed = Describe(depth, columns, shaping);
  const int64_t groups = packed.layout.word_rows / packed.layout.group_rows;
  const int64_t scale_stride = IsInteger(shaping.format) ? groups * packed.floats_for_group() : 0;
  packed.owner = AllocateWeights(packed.panels() * (packed.panel_stride + scale_stride) * 4);
  auto* words = static_cast<float*>(packed.owner.get());
  float* scales = words + packed.panels() * packed.panel_stride;
  packed.layout.words = words;
  packed.layout.scales = scale_stride > 0 ? scales : nullptr;

  std::atomic<bool> representable = true;
  const auto cycles = static_cast<double>(4 * depth * packed.panel_width);
  context.ParallelRanges(packed.panels(), cycles, [&](Range panels) {
    for (int64_t panel = panels.begin; panel < panels.end && representable; ++panel) {
      auto* own_words = reinterpret_cast<uint32_t*>(words + panel * packed.panel_stride);
      std::fill_n(own_words, packed.panel_stride, 0);
      std::fill_n(scales + panel * scale_stride, scale_stride, 0.0F);
      if (!fill(packed, panel, own_words, scales + panel * scale_stride)) representable = false;
    }
  });
  return representable ? std::optional(packed) : std::nullopt;
}

PackedMatrix Pack(const Context& context, const Matrix& matrix, Scheme scheme) {
  const WeightFormat format = scheme.weights;
  if (format == WeightFormat::kFloat || matrix.rows == 0 ||
      (format == WeightFormat::kFloat16 && !FitsFloat16(matrix))) {
    return PackOwning(context, matrix, &AllocateWeights);
  }
  if (IsSymmetric(format)) {
    const auto packed = PackSymmetric(context, AsDenseLayer(matrix, format), format);
    return packed ? *packed : Pack(context, matrix);
  }
  const int64_t depth = RoundUp(matrix.rows, scheme.rotated ? microkernels::kRotatedRun : 1);
  const auto compress = [&](const PackedMatrix& packed, int64_t panel, uint32_t* words,
                            float* scales) {
    const int64_t width = packed.panel_width;
    const Scratch floats(depth * width);
    CopyPanel(matrix, packed, panel, floats.data());
    std::fill(floats.data() + matrix.rows * width, floats.data() + depth * width, 0.0F);
    if (scheme.rotated) RotatePanel(floats.data(), depth, width);
    return CompressPanel(floats.data(), depth, width, format, words, scales);
  };
  const Shaping shaping = {format, depth, GroupDepth(format, depth), HasNarrowScales(format)};
  std::optional<PackedMatrix> packed =
      PackPanels(context, matrix.rows, matrix.columns, shaping, compress);
  if (!packed) return Pack(context, matrix);
  packed->rotated = scheme.rotated;
  return *packed;
}

PackedMatrix Widened(const Context& context, const PackedMatrix& compressed) {
  const int64_t word_rows = compressed.layout.word_rows;
  const int64_t depth = word_rows * ValuesPerWord(compressed.format);
  PackedMatrix floats = compressed;
  floats.format = WeightFormat::kFloat;
  floats.layout = {.word_rows = depth, .group_rows = depth};  // Any padding stays.
  floats.panel_stride = depth * floats.panel_width;
  floats.owner = AllocateWeights(floats.word_bytes());
  auto* const words = static_cast<float*>(floats.owner.get());
  floats.layout.words = words;
  const auto widen = ActiveKernels().weights[static_cast<int>(compressed.format)].widen;
  context.ParallelRanges(
      floats.panels(), static_cast<double>(floats.panel_stride), [&](Range panels) {
        for (int64_t panel = panels.begin; panel < panels.end; ++panel)
          widen(compressed.From(panel), 0, word_rows, words + panel * floats.panel_stride);
      });
  return floats;
}

PackedMatrix InPlace(const Matrix& matrix) {
  PackedMatrix packed = DescribeFloats(matrix);
  packed.layout.words = matrix.floats();
  packed.row_stride = matrix.row_stride;
  packed.panel_stride = packed.panel_width;
  return packed;
}

}  // namespace zentf::compute
