#include "engine/compose/layers.h"

#include <algorithm>

#include "engine/base/refusal.h"

namespace zentf::compose {

using namespace ir;

Value ToChannelsLast(Builder& builder, Value x, int rank) {
  Axes axes = IdentityPermutation(rank);
  std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return builder.Apply(LayoutKind::kTranspose, {x, builder.Integers({axes.begin(), axes.end()})});
}

Value ToChannelsFirst(Builder& builder, Value x, int rank) {
  Axes axes = IdentityPermutation(rank);
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return builder.Apply(LayoutKind::kTranspose, {x, builder.Integers({axes.begin(), axes.end()})});
}

Value BatchNorm(Builder& builder, Value x, const BatchNormWeights& weights) {
  using enum Opcode;
  const Value spread = builder.Apply(
      kRsqrt, {builder.Apply(kAdd, {weights.variance, builder.Scalar(weights.epsilon)})});
  const Value scale = builder.Apply(kMul, {weights.gamma, spread});
  const Value centred = builder.Apply(kSub, {x, weights.mean});
  return builder.Apply(kBiasAdd, {builder.Apply(kMul, {centred, scale}), weights.beta});
}

Value Reduce(Builder& builder, schema::Reduce::Kind kind, Value x, std::vector<int64_t> axes,
             bool keep_dims) {
  if (axes.empty()) return x;
  const int rank = x->shape ? x->rank() : 1 << 8;
  for (int64_t& axis : axes) {
    Need(axis >= -rank && axis < rank, Code::kMalformed, "an axis is out of range");
    if (axis >= 0 && x->shape) axis -= rank;
  }
  std::ranges::sort(axes);
  Need(std::ranges::adjacent_find(axes) == axes.end(), Code::kMalformed, "it names an axis twice");
  Need(axes.back() < 0 || axes.front() >= 0, kUnknownRank);
  // One step for each run of adjacent axes, in the order that leaves the others their numbers.
  if (axes.front() >= 0) std::ranges::reverse(axes);
  const auto apart = [](int64_t a, int64_t b) { return std::abs(a - b) != 1; };
  for (auto first = axes.begin(); first != axes.end();) {
    auto end = std::adjacent_find(first, axes.end(), apart);
    if (end != axes.end()) ++end;
    x = builder.Add(schema::Reduce{kind, static_cast<int32_t>(std::min(*first, end[-1])),
                                   static_cast<int32_t>(end - first), keep_dims},
                    {x});
    first = end;
  }
  return x;
}

}  // namespace zentf::compose
