// The filters of resizing, along the rows of a block.
#include "engine/microkernels/finish.h"
#include "engine/simd/bytes.h"

namespace zentf::ZENTF_ISA {
namespace {

ZENTF_INLINE Vec LoadPixels(const float* from, auto lanes) { return Load(from, lanes); }
ZENTF_INLINE Vec LoadPixels(const uint8_t* from, Whole /*lanes*/) {
  return ToFloats(LoadBytes(from));
}
ZENTF_INLINE Vec LoadPixels(const uint8_t* from, const Part& part) {
  uint8_t bytes[kLanes] = {};
  for (int i = 0; i < part.count; ++i) bytes[i] = from[i];
  return ToFloats(LoadBytes(bytes));
}

template <int kVectors, typename Pixel>
ZENTF_INLINE void FilterColumns(const Pixel* from, int64_t stride, const Taps& taps, auto lanes,
                                float* out) {
  Vec sums[kVectors] = {};
  for (int64_t tap = 0; tap < taps.count; ++tap, from += stride) {
    const Vec weight = Splat(taps.weights[tap]);
    ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[v] += LoadPixels(from + v * kLanes, lanes) * weight;
    }
  }
  ZENTF_UNROLL for (int v = 0; v < kVectors; ++v) Store(out + v * kLanes, sums[v], lanes);
}

template <typename Pixel>
void Filter(const Pixel* from, int64_t stride, const Taps* all_taps, const Target& target) {
  // Six sums hide the latency of an addition. They also fit 16 rows of three colours.
  constexpr int kWide = 6, kNarrow = 3;
  const Target to = target;  // Copies cannot alias the stores.
  for (int64_t row = 0; row < to.rows; ++row) {
    const Taps taps = all_taps[row];
    const Pixel* in = from + taps.first * stride;
    float* out = to.data + row * to.stride;
    int64_t done = 0;
    for (; done + kWide * kLanes <= to.columns; done += kWide * kLanes)
      FilterColumns<kWide>(in + done, stride, taps, Whole(), out + done);
    if (done + kNarrow * kLanes <= to.columns) {
      FilterColumns<kNarrow>(in + done, stride, taps, Whole(), out + done);
      done += kNarrow * kLanes;
    }
    ForEachVector(to.columns - done, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
      FilterColumns<1>(in + done + i, stride, taps, lanes, out + done + i);
    });
  }
}

}  // namespace

constinit const FilterKernels kFilter = {Filter<float>, Filter<uint8_t>};

}  // namespace zentf::ZENTF_ISA
