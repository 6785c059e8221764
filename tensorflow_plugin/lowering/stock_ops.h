// How each stock op is lowered.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "engine/base/settings.h"
#include "tensorflow_plugin/lowering/lowering.h"

namespace zentf::lowering {

// One stock node on its way in.
struct Call {
  const graphdef::StockNode& node;
  Lowering& lowering;
  ir::Builder& builder;
  ir::Values inputs;
  DType narrow = DType::kFloat;  // Of an input that was widened. The results will get that type.

  // A floating-point input, as float32.
  ir::Value Float(size_t index);
  // A float32 input, or a 16-bit weight as it is.
  ir::Value FloatOrWeight(size_t index);
};

inline constexpr int kAnyNumber = -1;  // Of inputs, but not none.

struct StockOp {
  enum class Takes : uint8_t {
    kTensors,
    kTensorsToMove,  // It does not care what the elements are, so they may stay widened.
    kAnything,       // Lists and resource handles too.
  };

  std::string_view op;
  int inputs = 0;
  ir::Values (*lower)(Call&) = nullptr;
  Takes takes = Takes::kTensors;
};

std::span<const StockOp> ElementwiseOps();
std::span<const StockOp> LayerOps();
std::span<const StockOp> WindowOps();
std::span<const StockOp> LookupOps();
std::span<const StockOp> EncodingOps();
std::span<const StockOp> SelectionOps();
std::span<const StockOp> GlueOps();
std::span<const StockOp> RearrangingOps();
std::vector<std::span<const StockOp>> StockOpFamilies();  // All of the above.

// Null if we do not know the op.
const StockOp* FindStockOp(std::string_view op);

inline ir::Values OutputsOf(ir::Value first) {
  ir::Values outputs;
  for (int port = 0; port < std::ssize(first.node->outputs); ++port)
    outputs.push_back(first.node->output(port));
  return outputs;
}

inline void NeedChannelsLast(const graphdef::StockNode& node) {
  const std::string_view format = node.String("data_format", "NHWC");
  if (format != "NHWC" && format != "NDHWC")
    throw Refusal{StrCat("its channels are not last: its data_format is ", format)};
}

inline void NeedFeature(Feature feature) { Need(Enabled(feature), "ZENTF_DISABLE turns it off"); }

// Applies the `fused_ops` of a node from TensorFlow's remapper, whose arguments start at input 2.
ir::Value ApplyFusedOps(Call& call, ir::Value value);
// At inference. Gamma, beta, the mean and the variance are the inputs from `first` on.
ir::Value ApplyBatchNorm(Call& call, ir::Value value, size_t first);

ir::Values LowerEinsum(Call& call);
// Whether its operands may be rounded to bfloat16.
bool MayRound(const Call& call);
schema::MatMul ProductFor(const Call& call);

}  // namespace zentf::lowering
