// Loops that do nothing but multiply or read, against which benchmarks rate the real kernels.
#include "engine/microkernels/families.h"

namespace zentf::ZENTF_ISA {
namespace {

double MultiplyAddPeak(int64_t rounds) {
  constexpr int kChains = 12;
  const Vec half = InRegister(Splat(0.5F));
  Vec chains[kChains];
  ZENTF_UNROLL for (int i = 0; i < kChains; ++i) chains[i] = Splat(static_cast<float>(i + 2));
  for (int64_t round = 0; round < rounds; ++round) {
    ZENTF_UNROLL for (Vec& chain : chains) chain = MulAdd(chain, half, half);
  }
  Vec total{};
  ZENTF_UNROLL for (const Vec& chain : chains) total += chain;
  return total[0] > 0 ? 2.0 * kChains * kLanes * static_cast<double>(rounds) : 0;
}

// From several places at once, which is how memory reads fastest.
float Read(const float* values, int64_t count) {
  constexpr int kStreams = 8;
  const int64_t each = count / kStreams / kLanes * kLanes;
  Vec sums[kStreams] = {};
  for (int64_t i = 0; i < each; i += kLanes) {
    ZENTF_UNROLL for (int s = 0; s < kStreams; ++s) sums[s] += Load(values + s * each + i);
  }
  ZENTF_UNROLL for (int s = 1; s < kStreams; ++s) sums[0] += sums[s];
  return SumOfLanes(sums[0])[0] + kReduce.sum(values + kStreams * each, count - kStreams * each);
}

}  // namespace

constinit const ProbeKernels kProbe = {MultiplyAddPeak, Read};

}  // namespace zentf::ZENTF_ISA
