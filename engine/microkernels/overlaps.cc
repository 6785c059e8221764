#include "engine/microkernels/finish.h"

namespace zentf::ZENTF_ISA {

// Every step rounds as in TensorFlow, so a box at the threshold meets the same fate.
void Overlaps(const float* box, const BoxColumns& others, float* out) {
  using enum BoxColumns::Column;
  const Vec top = Splat(box[kTop]), left = Splat(box[kLeft]);
  const Vec bottom = Splat(box[kBottom]), right = Splat(box[kRight]), area = Splat(box[kArea]);
  const BoxColumns all = others;  // A copy cannot alias the stores.
  ForEachVector(all.count, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const auto other = [&](int column) ZENTF_INLINE_LAMBDA {
      return Load(all.data + column * all.stride + i, lanes);
    };
    const Vec height = Max(Vec{}, Min(bottom, other(kBottom)) - Max(top, other(kTop)));
    const Vec width = Max(Vec{}, Min(right, other(kRight)) - Max(left, other(kLeft)));
    const Vec shared = height * width, other_area = other(kArea);
    const Vec overlap = shared / (area + other_area - shared);
    Store(out + i, (area <= 0) | (other_area <= 0) ? Vec{} : overlap, lanes);
  });
}

}  // namespace zentf::ZENTF_ISA
