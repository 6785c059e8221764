#include "engine/rules/rules.h"

#include <algorithm>
#include <initializer_list>

#include "engine/base/settings.h"
#include "engine/base/text.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "engine/rules/phases.h"

namespace zentf::rules {
namespace {

using ir::Builder;
using ir::Node;

struct NamedRule {
  std::string_view name;
  Rule* apply;
};

#define ZENTF_RULE(rule) \
  NamedRule { #rule, rule }

using Rules = std::initializer_list<NamedRule>;

// A larger function is verified and printed after each round instead, to keep the time linear.
constexpr size_t kMostNodesToInspectOften = 400;

bool Inspects() { return GetSettings().verify || LogEnabled(LogLevel::kDebug); }

void Inspect(Builder& builder, std::string_view after) {
  if (LogEnabled(LogLevel::kDebug))
    Log(LogLevel::kDebug, StrCat("after ", after, ":\n", ToText(builder)));
  try {
    if (GetSettings().verify) Verify(builder);
  } catch (const ir::Unsound& fault) {
    throw ir::Unsound(StrCat("after ", after, ", ", fault.what(), ":\n", ToText(builder)));
  }
}

// Tries the rules on each node until one changes something. Gives whether any did.
bool Visit(Builder& builder, const std::vector<Node*>& nodes, Rules rules) {
  const int start = builder.replacements();
  std::string uninspected;
  for (Node* node : nodes) {
    const int before = builder.replacements();
    for (const NamedRule& rule : rules) {
      if (!node->operation || !node->attached) break;
      builder.SetContext(node->name, node->scope);
      if (const ir::Value value = rule.apply(builder, *node))
        builder.Replace(node->output(), value);
      if (builder.replacements() == before) continue;
      if (Inspects() && nodes.size() <= kMostNodesToInspectOften) {
        Inspect(builder, StrCat(rule.name, " at ", node->name));
      } else if (Inspects() && uninspected.find(rule.name) == std::string::npos) {
        uninspected += StrCat(uninspected.empty() ? "" : ", ", rule.name);
      }
      break;
    }
  }
  builder.SetContext({}, builder.top());
  if (!uninspected.empty()) Inspect(builder, uninspected);
  return builder.replacements() != start;
}

void Once(Builder& builder, Rules rules) { Visit(builder, builder.Sweep(), rules); }

// A node sees what its inputs have become, so one round carries a change down a chain of any
// length. Further rounds are for rules that enable one another at the same node.
void UntilSettled(Builder& builder, Rules rules) {
  constexpr int kMaxRounds = 8;
  for (int round = 0; round < kMaxRounds; ++round) {
    if (!Visit(builder, builder.Sweep(), rules)) return;
  }
  if (GetSettings().verify)
    throw ir::Unsound(StrCat("the rules from ", rules.begin()->name, " on do not settle"));
}

void Whole(Builder& builder, std::string_view name, void (*rewrite)(Builder&)) {
  const std::pair before(builder.replacements(), builder.nodes().size());
  rewrite(builder);
  if (before != std::pair(builder.replacements(), builder.nodes().size())) Inspect(builder, name);
}

void Canonicalise(Builder& builder) {
  UntilSettled(builder, {ZENTF_RULE(SimplifyCut), ZENTF_RULE(SimplifyUpdate),
                         ZENTF_RULE(SimplifyLayout), ZENTF_RULE(SplitState),
                         ZENTF_RULE(TransposeInLowerRank), ZENTF_RULE(DropRepeatedRounding)});
  UntilSettled(builder, {ZENTF_RULE(SimplifyLayout), ZENTF_RULE(CancelTransposes)});
  UntilSettled(
      builder,
      {ZENTF_RULE(SimplifyLayout), ZENTF_RULE(SinkBroadcast), ZENTF_RULE(SimplifyArithmetic),
       ZENTF_RULE(SimplifyProduct), ZENTF_RULE(TransposeProduct), ZENTF_RULE(CutBeforeProduct),
       ZENTF_RULE(UntransposeConv), ZENTF_RULE(FoldPad), ZENTF_RULE(FoldPadIntoFourier),
       ZENTF_RULE(PlacePointwise), ZENTF_RULE(SinkViewBelowNorm)});
  Whole(builder, "MergeDuplicates", MergeDuplicates);
}

// Packing a filter for one call would take longer than integers save.
bool UsesCodes(const Builder& builder) {
  return builder.Enabled(Feature::kCodes) && builder.Enabled(Feature::kWeightCache);
}

void RecogniseLayers(Builder& builder) {
  if (builder.Enabled(Feature::kNorm)) Once(builder, {ZENTF_RULE(FuseNorm)});
  if (builder.Enabled(Feature::kAttention)) {
    Once(builder, {ZENTF_RULE(FuseRotary)});
    Once(builder, {ZENTF_RULE(FuseAttention)});
  }
  if (builder.Enabled(Feature::kEmbedding)) {
    Once(builder, {ZENTF_RULE(FuseCodedLookup)});
    UntilSettled(builder, {ZENTF_RULE(FuseLookup), ZENTF_RULE(PoolLookup)});
    Once(builder, {ZENTF_RULE(FuseRepeat), ZENTF_RULE(FuseAverage)});
    Once(builder, {ZENTF_RULE(FuseFilling), ZENTF_RULE(FuseEmptying)});
    UntilSettled(builder, {ZENTF_RULE(FusePruning), ZENTF_RULE(LookUpTallies)});
    Once(builder, {ZENTF_RULE(LookUpCodes), ZENTF_RULE(JoinLookups)});
  }
  if (UsesCodes(builder)) Once(builder, {ZENTF_RULE(ConvolveRoundedProduct)});
  // Only now, since views that moved through those layers would have hidden them.
  UntilSettled(builder, {ZENTF_RULE(SimplifyLayout), ZENTF_RULE(SinkViewBelowFormula),
                         ZENTF_RULE(SimplifyProduct), ZENTF_RULE(HoistOverItems)});
  Whole(builder, "MergeDuplicates", MergeDuplicates);
  Whole(builder, "UpdateStacksInPlace", UpdateStacksInPlace);
}

void SpareRows(Builder& builder) {
  // Measuring the weights for one call would take longer than the padding.
  if (builder.Enabled(Feature::kPadding) && builder.Enabled(Feature::kWeightCache))
    Whole(builder, "SkipPadding", SkipPadding);
}

void FuseFormulas(Builder& builder) {
  if (UsesCodes(builder)) {
    Once(builder, {ZENTF_RULE(RaiseFakeQuant)});
    Once(builder, {ZENTF_RULE(StayInCodes), ZENTF_RULE(MultiplyCodes)});
  }
  Once(builder, {ZENTF_RULE(DropOptionalRounding)});
  if (builder.Enabled(Feature::kWeightCache))
    Once(builder, {ZENTF_RULE(KeepQuantisedWeights), ZENTF_RULE(BalanceVocabulary)});
  if (builder.Enabled(Feature::kEpilogue)) Once(builder, {ZENTF_RULE(FuseEpilogue)});
  if (builder.Enabled(Feature::kNorm)) Once(builder, {ZENTF_RULE(FuseResidual)});
  std::vector<Node*> last_first = builder.Sweep();
  std::reverse(last_first.begin(), last_first.end());
  Visit(builder, last_first, {ZENTF_RULE(MergeFormulas)});
}

void CacheAllWeights(Builder& builder) {
  if (builder.Enabled(Feature::kWeightCache)) Whole(builder, "CacheWeights", CacheWeights);
}

void JoinLayers(Builder& builder) {
  Once(builder, {ZENTF_RULE(DeferItems)});
  Once(builder, {ZENTF_RULE(FuseTop)});
  Once(builder, {ZENTF_RULE(FuseGate)});
  Once(builder, {ZENTF_RULE(GroupProducts)});
  Once(builder, {ZENTF_RULE(FuseQuantise)});
  if (builder.Enabled(Feature::kConvChain)) Once(builder, {ZENTF_RULE(ChainConvs)});
  if (builder.Enabled(Feature::kEpilogue)) {
    Once(builder, {ZENTF_RULE(FuseImage), ZENTF_RULE(PoolParts)});
    Once(builder, {ZENTF_RULE(FuseRowMeans)});
  }
  Once(builder, {ZENTF_RULE(ReadCodes), ZENTF_RULE(ReadNarrowCaches)});
  Once(builder, {ZENTF_RULE(FlattenChannels)});
}

// It is cheap, and a rule that met such a node would give a wrong answer, so it is always done.
void VerifyNothingLater(Builder& builder, Phase phase) {
  for (const Node* node : builder.Sweep()) {
    if (!node->operation || FirstPhaseOf(*node->operation) <= phase) continue;
    throw ir::Unsound(StrCat("%", node->id, " (", node->name, ") belongs to the phase ",
                             NameOf(FirstPhaseOf(*node->operation)), ", but is there in ",
                             NameOf(phase)));
  }
}

}  // namespace

void ApplyRules(Builder& builder) {
  constexpr std::pair<Phase, void (*)(Builder&)> kPhases[] = {
      {Phase::kCanonicalise, Canonicalise},    {Phase::kRecogniseLayers, RecogniseLayers},
      {Phase::kSpareRows, SpareRows},          {Phase::kFuseFormulas, FuseFormulas},
      {Phase::kCacheWeights, CacheAllWeights}, {Phase::kJoinLayers, JoinLayers}};
  Inspect(builder, "lowering");
  VerifyNothingLater(builder, Phase::kCanonicalise);
  for (const auto& [phase, run] : kPhases) {
    run(builder);
    VerifyNothingLater(builder, phase);
  }
}

}  // namespace zentf::rules
