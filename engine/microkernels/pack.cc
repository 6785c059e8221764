// Copies that bring operands into the layout that the GEMM tile reads.
#include "engine/microkernels/families.h"

namespace zentf::ZENTF_ISA {
namespace {

// These copy their arguments, which then cannot alias the stores.
void CopyPadded(const Source& source, const Target& target) {
  const Source from = source;
  const Target to = target;
  for (int64_t row = 0; row < to.rows; ++row) {
    const float* in = from.data + row * from.stride;
    float* out = to.data + row * to.stride;
    ForEachVector(to.columns, [&](int64_t i, auto lanes) { Store(out + i, Load(in + i, lanes)); });
  }
}

template <bool kPadded>
void TransposeBlock(const Source& source, const Target& target) {
  const Source from = source;
  const Target to = target;
  ForEachVector(to.columns, [&](int64_t column, auto columns) ZENTF_INLINE_LAMBDA {
    ForEachVector(to.rows, [&](int64_t row, auto rows) ZENTF_INLINE_LAMBDA {
      Vec block[kLanes];
      const float* in = from.data + column * from.stride + row;
      ZENTF_UNROLL for (int i = 0; i < kLanes; ++i, Advance(in, from.stride)) {
        block[i] = i < columns.count ? Load(in, rows) : Vec{};
      }
      Transpose(block);
      float* out = to.data + row * to.stride + column;
      ZENTF_UNROLL for (int i = 0; i < kLanes; ++i, Advance(out, to.stride)) {
        if (i < rows.count) kPadded ? Store(out, block[i]) : Store(out, block[i], columns);
      }
    });
  });
}

}  // namespace

constinit const PackKernels kPack = {CopyPadded, TransposeBlock<true>, TransposeBlock<false>};

}  // namespace zentf::ZENTF_ISA
