// The right operand of a product, laid out for the GEMM tile.
#pragma once

#include <memory>
#include <optional>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "engine/base/settings.h"
#include "engine/microkernels/kernels.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// A matrix of any floating type with any strides, which someone else owns.
struct Matrix {
  const void* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  DType dtype = DType::kFloat;

  const float* floats() const { return static_cast<const float*>(data); }
  // Whether kernels can read its rows where they lie.
  bool HasFloatRows() const {
    return dtype == DType::kFloat && (column_stride == 1 || columns == 1);
  }
  Matrix Transposed() const { return {data, columns, rows, column_stride, row_stride, dtype}; }
  Matrix Block(Range row_range, Range column_range) const {
    const int64_t offset = row_range.begin * row_stride + column_range.begin * column_stride;
    return {static_cast<const char*>(data) + offset * SizeOf(dtype),
            row_range.size(),
            column_range.size(),
            row_stride,
            column_stride,
            dtype};
  }
};

// Copies to rows of floats, and fills each with zeros up to a whole vector.
void CopyPadded(const Matrix& matrix, float* to, int64_t stride);

// Panels of columns, each read from top to bottom; see microkernels::Panels.
struct PanelLayout {
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t panel_width = 0;
  WeightFormat format = WeightFormat::kFloat;
  bool rotated = false;       // Then only IntegerRows can multiply by it.
  bool may_saturate = false;  // Symmetric bytes, whose products with large codes need correcting.
  microkernels::Panels layout;
  int64_t row_stride = 0;    // In words. The panel's width, unless the matrix is read in place.
  int64_t panel_stride = 0;  // In words.

  int64_t panels() const { return CeilDiv(columns, panel_width); }
  int64_t padded_columns() const { return RoundUp(columns, panel_width); }
  int64_t bytes() const { return padded_columns() * layout.word_rows * 4; }
  Range ColumnsOf(Range panel_range) const {
    return {panel_range.begin * panel_width, std::min(columns, panel_range.end * panel_width)};
  }
  int64_t floats_for_group() const { return layout.narrow_scales ? panel_width : 2 * panel_width; }
  microkernels::Panels From(int64_t panel) const;

  // Of a matrix that is not read in place.
  int64_t word_bytes() const { return panels() * panel_stride * 4; }
  int64_t scale_bytes() const {
    if (IsSymmetric(format))
      return (2 * padded_columns() + (format == WeightFormat::kSymmetric16 ? depth : 0)) * 4;
    if (!IsInteger(format) || layout.word_rows == 0) return 0;
    return panels() * (layout.word_rows / layout.group_rows) * floats_for_group() * 4;
  }
};

struct PackedMatrix : PanelLayout {
  std::shared_ptr<void> owner;
};

// For weights, in memory of its own. Stays float32 if the scheme cannot hold the values (NaN, Inf).
PackedMatrix Pack(const Context& context, const Matrix& matrix, Scheme scheme = {});

// The same values as floats.
PackedMatrix Widened(const Context& context, const PackedMatrix& compressed);

// The tile for symmetric integers has no register left for a third vector of 16.
int64_t SymmetricPanelWidth(int64_t columns);

// How the words of compressed panels are laid out.
struct Shaping {
  WeightFormat format;
  int64_t depth;  // With any padding that must be stored.
  int64_t group_depth;
  bool narrow_scales;
};

// `fill` is given each panel's words and scales, all zero. If it returns false, there is no result.
using PanelFiller = FunctionRef<bool(const PackedMatrix&, int64_t panel, uint32_t*, float*)>;
std::optional<PackedMatrix> PackPanels(const Context& context, int64_t depth, int64_t columns,
                                       const Shaping& shaping, PanelFiller fill);

// For an operand that is used once, as float32, into PackedFloats() of the caller's memory.
int64_t PackedFloats(int64_t depth, int64_t columns);
PackedMatrix PackInto(const Context& context, const Matrix& matrix, float* memory);
PackedMatrix PackForOneCall(const Context& context,
                            const Matrix& matrix);  // The same, in the activations' workspace.

// No copy at all. The matrix must have float rows, of whole vectors.
PackedMatrix InPlace(const Matrix& matrix);

}  // namespace zentf::compute
