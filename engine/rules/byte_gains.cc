#include "engine/rules/byte_gains.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "engine/base/cpu.h"

namespace zentf::rules {
namespace {

using namespace ir;

// The time of a layer in floats, as a share of that of its plain products. Winograd's method leaves
// a quarter of those, or four ninths for a filter too large for its larger tile. Its transforms
// weigh more with few channels, and its filter with few pixels. The terms are fitted to Zen 3, for
// 16 to 512 channels and 7 to 112 pixels a side. A size that each call chooses counts as large.
double FloatShare(const Builder& builder, const Node& node) {
  const schema::Conv& conv = *As<schema::Conv>(node);
  const Value image = node.inputs[0], filter = node.inputs[1];
  constexpr std::array<int64_t, 2> kOnes = {1, 1};
  constexpr double kMostWeightsForLargerTile = 1 << 20;
  if (conv.kind != schema::Conv::Kind::kOrdinary || filter->dim(0) != 3 || filter->dim(1) != 3 ||
      conv.window.strides != kOnes || conv.window.dilations != kOnes ||
      !builder.Enabled(Feature::kWinograd)) {
    return 1;
  }
  const auto size = [](const Dim& dim) {
    return dim.is_constant() ? static_cast<double>(dim.offset) : 64.0;
  };
  const double inputs = size(filter->dim(2)), outputs = size(filter->dim(3));
  const double products = 9 * inputs * outputs <= kMostWeightsForLargerTile ? 1.0 / 4 : 4.0 / 9;
  const double side = std::sqrt(size(image->dim(1)) * size(image->dim(2)));
  return std::min(1.0, products + 4 / inputs + 4 / outputs + 3 / side);
}

bool MultipliesFaster(const Builder& builder, const Node& conv) {
  return conv.inputs[0]->rank() == 4 && conv.inputs[1]->rank() == 4 &&
         builder.byte_speed_up() * FloatShare(builder, conv) >= kLeastIntegerGain;
}

// Its time goes into reading and writing, as with a 3x3 stem, a depthwise layer or a last 1x1 one.
bool IsThin(Value filter) {
  constexpr int64_t kMostDepth = 64, kMostOutputs = 15;
  const Shape& sizes = *filter->shape;
  return std::ranges::all_of(sizes, &Dim::is_constant) &&
         (sizes[0].offset * sizes[1].offset * sizes[2].offset <= kMostDepth ||
          sizes[3].offset <= kMostOutputs);
}

// Whether a layer that multiplies bytes faster is near, with no other layer before it.
bool LeadsToBytes(const Builder& builder, Value value) {
  constexpr size_t kMostNodes = 32;
  std::vector<const Node*> reached(value->users.begin(), value->users.end());
  for (size_t i = 0; i < std::min(reached.size(), kMostNodes); ++i) {
    const Node& node = *reached[i];
    if (As<schema::Conv>(node)) {
      if (MultipliesFaster(builder, node)) return true;
    } else if (node.outputs.size() == 1) {
      reached.insert(reached.end(), node.outputs[0].users.begin(), node.outputs[0].users.end());
    }
  }
  return false;
}

}  // namespace

bool GainsFromBytes(const Builder& builder, Node& node, bool follows_bytes) {
  return MultipliesFaster(builder, node) &&
         (!IsThin(node.inputs[1]) || follows_bytes || LeadsToBytes(builder, node.output()));
}

}  // namespace zentf::rules
