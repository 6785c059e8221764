// How each stock op is lowered.
#pragma once

#include <span>
#include <string_view>

#include "tensorflow_plugin/base/settings.h"
#include "tensorflow_plugin/rewrites/lowering.h"

namespace zentf::rewrites {

// One stock node on its way in.
struct Call {
  const graph::StockNode& node;
  Lowering& lowering;
  graph::Builder& builder;
  graph::Values inputs;
  bool bfloat16 = false;  // An input was widened, so the results will be narrowed.

  // A floating-point input, as float32.
  graph::Value Float(size_t index);
  // A float32 input, or a bfloat16 weight as it is.
  graph::Value FloatOrWeight(size_t index);
};

struct Translation {
  enum class Takes : uint8_t {
    kTensors,
    kTensorsToMove,  // It does not care what the elements are, so they may stay widened.
    kAnything,       // Lists and resource handles too.
  };
  static constexpr int kAnyNumber = -1;  // But not none.

  std::string_view op;
  int inputs = 0;
  graph::Values (*translate)(Call&) = nullptr;
  Takes takes = Takes::kTensors;
};

std::span<const Translation> ElementwiseTranslations();
std::span<const Translation> LayerTranslations();
std::span<const Translation> LookupTranslations();
std::span<const Translation> GlueTranslations();

// Null if we do not know the op.
const Translation* FindTranslation(std::string_view op);

inline void NeedFeature(Feature feature) { Need(Enabled(feature), "ZENTF_DISABLE turns it off"); }

// Applies the `fused_ops` of a node from TensorFlow's remapper, whose arguments start at input 2.
graph::Value ApplyFusedOps(Call& call, graph::Value value);
// At inference. Gamma, beta, the mean and the variance are the inputs from `first` on.
graph::Value ApplyBatchNorm(Call& call, graph::Value value, size_t first);

graph::Values TranslateEinsum(Call& call);
schema::MatMul ProductFor(const Call& call);

}  // namespace zentf::rewrites
