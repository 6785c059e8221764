// Products whose left operand is quantised as it comes, with a scale for each row. That needs no
// calibration, and keeps the examples of a batch apart.
//
// The row [0.5, -2, 1] has the scale 2/127 and the codes [32, -127, 64]. The kernels sum the
// products of codes in 32 bits, and only then multiply by the scales of the row and of the weights'
// group.
//
// Without VNNI, the CPU first adds each two neighbouring products in 16 bits, where 255 * (100 +
// 90) would saturate. So of a pair such as [100, 90] the second code is set to 0 and put on a list.
// The kernel adds the products of the listed codes at the end, and the sum is exact.
//
// A model's own codes, less their zero point, may need nine bits. Few do, since the zero point lies
// among the most common values. So 200 becomes the code 127, and the other 73 go on the same list.
// The other codes are then mostly so small that many products fit 16 bits; see
// microkernels::RunSummary.
#pragma once

#include <memory>
#include <vector>

#include "engine/compute/products/gemm.h"

namespace zentf::compute {

// Whether `b` is made of integers, in groups that the kernels can sum without overflow.
bool CanMultiplyIntegers(const PackedMatrix& b);

// The rows of A as bytes, in the layout that a packed B needs.
class IntegerRows {
 public:
  // Only values of which nothing is known are scaled.
  IntegerRows(const Context& context, const Matrix& a, const PackedMatrix& b, RowValues values);

  bool Suit(const Matrix& a, const PackedMatrix& b, RowValues values) const;

  // Those that integers cannot stand for. Their products are NaN, or 0 for a row that is tiny.
  const std::vector<int64_t>& odd_rows() const { return odd_rows_; }

  // Some rows and panels of a product, on this thread.
  void MultiplyBlock(const Gemm& gemm, Range rows, Range panels) const;

  // The most rows that it runs for each reading of B.
  int64_t BlockRows() const;

 private:
  struct Layout {
    const void* source;
    const microkernels::IntegerScheme* scheme;
    int64_t depth;  // With the padding.
    int64_t group_depth;
    int64_t words;  // From one row to the next.
    bool rotated;
    bool summarised;  // See microkernels::RunSummary.
    RowValues values;

    bool operator==(const Layout&) const = default;
  };

  static Layout LayoutFor(const Matrix& a, const PackedMatrix& b, RowValues values);
  int64_t groups() const { return layout_.depth / layout_.group_depth; }
  int64_t excess_stride() const;  // 0 if there are no lists.
  void SetExcessAside(const float* values, int64_t row) const;

  const Layout layout_;
  const int64_t rows_;
  const std::shared_ptr<void> memory_;
  int32_t* const words_;
  float* const scales_;
  float* const sums_;
  microkernels::Excess* const excess_;
  std::vector<int64_t> odd_rows_;
};

}  // namespace zentf::compute
