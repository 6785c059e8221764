#pragma once

#include "engine/microkernels/families.h"

namespace zentf::ZENTF_ISA {

// Those of one group of integer weights, for a vector of columns.
struct Scales {
  Vec scale;
  Vec shift;
};

// `group` counts through all the panels.
ZENTF_INLINE const float* ScalesOf(const Panels& panels, int64_t group) {
  return panels.scales + group * (panels.narrow_scales ? kPanelWidth : 2 * kPanelWidth);
}

ZENTF_INLINE Scales LoadScales(const Panels& panels, const float* at) {
  if (!panels.narrow_scales) return {Load(at), Load(at + kPanelWidth)};
  const Words both = BitsOf(Load(at));
  return {FromBits(both << 16), FromBits(both & 0xffff0000)};
}

// They are a stream of their own, too thin for the hardware to follow in time.
ZENTF_INLINE void PrefetchScales(const Panels& panels, const float* at) {
  __builtin_prefetch(at + 4 * kPanelWidth);
  if (!panels.narrow_scales) __builtin_prefetch(at + 5 * kPanelWidth);
}

}  // namespace zentf::ZENTF_ISA
