// Rewrites around Fourier transforms.
#include <algorithm>

#include "engine/rules/rules.h"

namespace zentf::rules {

using namespace ir;

// RFFT(Pad(x)) -> RFFT(x), if the zeros only fill the frames up to the transform's length
Value FoldPadIntoFourier(Builder& builder, Node& node) {
  const auto* fourier = As<schema::Fourier>(node);
  const Values* pad = fourier ? Match(node.inputs[0], LayoutKind::kPad) : nullptr;
  if (!pad || fourier->inverse) return {};
  const Value frames = (*pad)[0];
  const auto amounts = IntegersOf((*pad)[1]), length = IntegersOf(node.inputs[1]);
  if (!amounts || frames->rank() < 1 || (*pad)[1]->shape != Shape{frames->rank(), 2} || !length ||
      length->size() != 1 || !Same(node.inputs[0]->dim(-1), length->front()) ||
      amounts->back() <= 0 || std::ranges::count(*amounts, 0) + 1 != std::ssize(*amounts)) {
    return {};
  }
  Node& fused = builder.AddLike(schema::Fourier{.pads = true}, {frames, node.inputs[1]},
                                {node.output(0), node.output(1)});
  builder.Replace(node.output(1), fused.output(1));
  return fused.output(0);
}

}  // namespace zentf::rules
