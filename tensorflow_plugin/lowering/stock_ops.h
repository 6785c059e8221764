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

  // For a layer whose operands have been widened. One in bfloat16 may round them again.
  Precision precision() const {
    Precision asked = lowering.facts().precision();
    asked.bfloat16 |= narrow == DType::kBFloat16;
    return asked;
  }

  void NeedFeature(Feature feature) const { lowering.NeedFeature(feature); }
};

inline constexpr int kAnyNumber = -1;  // Of inputs, but not none.

struct StockOp {
  enum class Takes : uint8_t {
    kTensors,
    kTensorsToMove,  // It does not care what the elements are, so they may stay widened.
    kComplexTensors,
    kAnything,  // Lists and resource handles too.
  };

  std::string_view op;
  int inputs = 0;
  ir::Values (*lower)(Call&) = nullptr;
  Takes takes = Takes::kTensors;
};

std::span<const StockOp> ElementwiseOps();
std::span<const StockOp> LayerOps();
std::span<const StockOp> WindowOps();
std::span<const StockOp> ImageOps();
std::span<const StockOp> SignalOps();
std::span<const StockOp> LookupOps();
std::span<const StockOp> EncodingOps();
std::span<const StockOp> SelectionOps();
std::span<const StockOp> QuantisationOps();
std::span<const StockOp> GlueOps();
std::span<const StockOp> RearrangingOps();
std::vector<std::span<const StockOp>> StockOpFamilies();  // All of the above.

// Null if we do not know the op.
const StockOp* FindStockOp(std::string_view op);

// Whether it reads complex numbers or casts to them. It must then go through LowerComplex.
bool IsComplex(const Call& call);
ir::Values LowerComplex(Call& call, const StockOp& stock_op);

// Lets an op that has a data_format be lowered as if its channels were last.
class DataFormat {
 public:
  // Throws Refusal. `rank` is that of the op's images or volumes.
  DataFormat(const Call& call, int rank);

  bool channels_first() const { return channels_first_; }
  ir::Value Enter(ir::Value x) const;
  ir::Value Leave(ir::Value result) const;

  // An attribute with `width` entries for each axis, in the order for channels that are last.
  std::vector<int64_t> PerAxis(std::string_view attribute, int width = 1) const;
  // The same for a vector of sizes.
  ir::Value Sizes(ir::Value sizes) const;

 private:
  const Call& call_;
  const int rank_;
  const bool channels_first_;
};

// Applies the `fused_ops` of a node from TensorFlow's remapper, whose arguments start at input 2.
ir::Value ApplyFusedOps(Call& call, ir::Value value);
// At inference. Gamma, beta, the mean and the variance are the inputs from `first` on.
ir::Value ApplyBatchNorm(Call& call, ir::Value value, size_t first);

}  // namespace zentf::lowering
