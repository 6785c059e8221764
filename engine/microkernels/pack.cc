// Copies that bring operands into the layout that the GEMM tile reads.
#include "engine/microkernels/families.h"

namespace zentf::ZENTF_ISA {
namespace {

void CopyPadded(const Source& from, const Target& to) {
  for (int64_t row = 0; row < to.rows; ++row) {
    const float* in = from.data + row * from.stride;
    float* out = to.data + row * to.stride;
    ForEachVector(to.columns, [&](int64_t i, auto lanes) { Store(out + i, Load(in + i, lanes)); });
  }
}

int UpToLanes(int64_t count) { return static_cast<int>(count < kLanes ? count : kLanes); }

template <bool kPadded>
void TransposeBlock(const Source& from, const Target& to) {
  for (int64_t column = 0; column < to.columns; column += kLanes) {
    const int columns = UpToLanes(to.columns - column);
    for (int64_t row = 0; row < to.rows; row += kLanes) {
      const Part rows(UpToLanes(to.rows - row));
      Vec block[kLanes];
      ZENTF_UNROLL for (int i = 0; i < kLanes; ++i) {
        block[i] = i < columns ? Load(from.data + (column + i) * from.stride + row, rows) : Vec{};
      }
      Transpose(block);
      ZENTF_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i >= rows.count) break;
        float* out = to.data + (row + i) * to.stride + column;
        kPadded ? Store(out, block[i]) : Store(out, block[i], Part(columns));
      }
    }
  }
}

}  // namespace

constinit const PackKernels kPack = {CopyPadded, TransposeBlock<true>, TransposeBlock<false>};

}  // namespace zentf::ZENTF_ISA
