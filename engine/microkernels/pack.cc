// Copies that bring operands into the layout and the type that other kernels read.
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

// AVX2 has no masks for 16-bit elements, so these two go through a local array. For a whole vector
// the compiler removes it.
void WidenHalves(const Half* from, int64_t count, float* to) {
  ForEachVector(count, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    Half halves[kLanes] = {};
    __builtin_memcpy(halves, from + i, lanes.count * sizeof(Half));
    Store(to + i, LoadHalves(halves), lanes);
  });
}

void RoundToHalves(const float* from, int64_t count, Half* to) {
  ForEachVector(count, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    Half halves[kLanes];
    StoreHalves(halves, Load(from + i, lanes));
    __builtin_memcpy(to + i, halves, lanes.count * sizeof(Half));
  });
}

}  // namespace

constinit const PackKernels kPack = {CopyPadded, TransposeBlock<true>, TransposeBlock<false>,
                                     WidenHalves, RoundToHalves};

}  // namespace zentf::ZENTF_ISA
