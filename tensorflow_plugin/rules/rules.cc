#include "tensorflow_plugin/rules/rules.h"

#include <algorithm>
#include <initializer_list>

#include "tensorflow_plugin/base/settings.h"

namespace zentf::rules {
namespace {

using ir::Builder;
using ir::Node;
using Rules = std::initializer_list<Rule*>;

// Tries the rules on each node until one changes something. Gives whether any did.
bool Visit(Builder& builder, const std::vector<Node*>& nodes, Rules rules) {
  const int start = builder.replacements();
  for (Node* node : nodes) {
    const int before = builder.replacements();
    for (Rule* rule : rules) {
      if (!node->operation || !node->attached || builder.replacements() != before) break;
      builder.SetContext(node->name, node->scope);
      if (const ir::Value value = rule(builder, *node)) builder.Replace(node->output(), value);
    }
  }
  builder.SetContext({}, builder.top());
  return builder.replacements() != start;
}

void Once(Builder& builder, Rules rules) { Visit(builder, builder.Sweep(), rules); }

// A node sees what its inputs have become, so one round carries a change down a chain of any
// length. Further rounds are for rules that enable one another at the same node.
void UntilSettled(Builder& builder, Rules rules) {
  constexpr int kMaxRounds = 8;
  for (int round = 0; round < kMaxRounds && Visit(builder, builder.Sweep(), rules);) ++round;
}

}  // namespace

void ApplyRules(Builder& builder) {
  // Canonicalise.
  UntilSettled(builder,
               {SimplifyLayout, SinkBroadcast, SimplifyArithmetic, SimplifyProduct,
                TransposeProduct, UntransposeConv, FoldPad, PlacePointwise, SinkViewBelowNorm});
  MergeDuplicates(builder);

  // These patterns are looked for before views move through them.
  if (Enabled(Feature::kNorm)) Once(builder, {FuseNorm});
  if (Enabled(Feature::kAttention)) Once(builder, {FuseAttention});
  if (Enabled(Feature::kEmbedding)) {
    UntilSettled(builder, {FuseLookup, PoolLookup});
    Once(builder, {JoinLookups});
  }
  UntilSettled(builder, {SimplifyLayout, SinkViewBelowFormula, SimplifyProduct, HoistOverItems});
  MergeDuplicates(builder);

  if (Enabled(Feature::kEpilogue)) Once(builder, {FuseEpilogue});
  if (Enabled(Feature::kNorm)) Once(builder, {FuseResidual});
  std::vector<Node*> last_first = builder.Sweep();
  std::reverse(last_first.begin(), last_first.end());
  Visit(builder, last_first, {MergeFormulas});

  if (Enabled(Feature::kWeightCache)) CacheWeights(builder);
  Once(builder, {GroupProducts});
  if (Enabled(Feature::kConvChain)) Once(builder, {ChainConvs});
  if (Enabled(Feature::kEpilogue)) {
    Once(builder, {FuseImage, PoolParts});
    Once(builder, {FuseRowMeans});
  }
  Once(builder, {FlattenChannels});
}

}  // namespace zentf::rules
