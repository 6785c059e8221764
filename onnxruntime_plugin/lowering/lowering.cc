#include "onnxruntime_plugin/lowering/lowering.h"

#include <algorithm>

#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {
namespace {

// An op that has changed since may mean something that we do not know.
constexpr int kNewestOpset = 29;

Lowerer* LowererOf(std::string_view op) {
  for (const Table table :
       {ElementwiseOps(), MovingOps(), IndexingOps(), ReducingOps(), ProductOps(), WindowOps(),
        ResizingOps(), AttentionOps(), LoopOps(), RecurrentOps(), QuantisedOps()}) {
    const auto found = std::ranges::find(table, op, &TableRow::op);
    if (found != table.end()) return found->lower;
  }
  return nullptr;
}

// Open sizes of one name are taken to be equal. That only decides which nodes we take: a region is
// compiled for the shapes of its calls.
std::vector<compiler::Graph::Size> SizesOf(std::span<const int64_t> shape,
                                           std::span<const std::string> names, size_t parameter) {
  std::vector<compiler::Graph::Size> sizes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_named = axis < names.size() && !names[axis].empty();
    sizes.push_back(shape[axis] >= 0 ? compiler::Graph::Size(shape[axis])
                    : is_named       ? names[axis]
                                     : StrCat(parameter, ".", axis));
  }
  return sizes;
}

Dims TypicalShapeOf(ir::Value input) {
  constexpr int64_t kTypicalSize = 32;
  Dims shape;
  for (const ir::Dim& dim : input->shape.value())
    shape.push_back(dim.is_constant() ? dim.offset : kTypicalSize);
  return shape;
}

}  // namespace

bool IsKnownOp(std::string_view op) { return LowererOf(op) != nullptr; }

// The rules read scalars, and the types follow small tensors of integers.
bool IsInlined(const Tensor& tensor) {
  return tensor.elements &&
         (IsIntegral(tensor.elements->dtype) || tensor.elements->dtype == DType::kBool ||
          Product(tensor.elements->shape) <= 1);
}

ir::Value Lowering::Declare(const Tensor& tensor, const std::vector<compiler::Graph::Size>& sizes) {
  Need(tensor.dtype.has_value(), kUnhandledType);
  const bool is_weight =
      tensor.source == Tensor::Source::kConstant || tensor.source == Tensor::Source::kOverridable;
  parameters_.push_back(&tensor);
  const DType dtype = tensor.dtype.value_or(DType::kFloat);
  const ir::Value value = is_weight ? graph_.Weight(dtype, sizes) : graph_.Input(dtype, sizes);
  if (is_survey()) typical_.NoteInput(value, TypicalShapeOf(value));
  return values_[&tensor] = value;
}

ir::Value Lowering::ValueOf(const Tensor& tensor) {
  if (const auto known = values_.find(&tensor); known != values_.end()) return known->second;
  Need(!SumsIn(tensor), Code::kType, "the sums of an integer product would stay integers");
  if (tensor.elements && IsInlined(tensor)) return graph_.Constant(*tensor.elements);
  Need(tensor.dtype.has_value(), kUnhandledType);
  if (!tensor.shape) throw Refusal(kUnknownRank);
  return Declare(tensor, SizesOf(*tensor.shape, tensor.size_names, parameters_.size()));
}

void Lowering::AssumeRank(const Tensor& tensor, int rank) {
  const bool is_known =
      values_.contains(&tensor) || tensor.elements || (tensor.shape && !tensor.shape->empty());
  if (!is_known && !SumsIn(tensor))
    Declare(tensor, SizesOf(std::vector<int64_t>(rank, -1), {}, parameters_.size()));
}

void Lowering::Lower(const Node& node, ir::Scope* scope) {
  Lowerer* const lower = LowererOf(node.op);
  Need(lower != nullptr, Code::kUnknownOp, "we have no kernel for it");
  Need(node.version <= kNewestOpset, Code::kUnknownOp, "its opset is newer than any that we know");
  graph_.SetContext(node.name, scope);
  Op op(*this, node);
  ir::Values results = lower(op);
  op.NeedAllRead();
  results.resize(node.outputs.size());
  const auto needs_value = [&](size_t i) { return op.Wants(i) && !SumsIn(*node.outputs[i]); };
  for (size_t i = 0; i < results.size(); ++i) {
    if (!needs_value(i)) continue;
    Need(static_cast<bool>(results[i]), Code::kAttribute, "we lack one of its outputs");
    const DType dtype = op.TypeOfOutput(i);
    if (IsNarrowFloat(dtype)) results[i] = compose::Narrow(graph_, results[i], dtype);
    Need(results[i]->dtype == dtype, kUnhandledType);
    Need(results[i]->shape.has_value(), kUnknownRank);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (needs_value(i)) Bind(*node.outputs[i], graph_.Canonical(results[i]));
  }
}

ir::Value Lowering::SumsIn(const Tensor& tensor) const {
  const auto found = sums_.find(&tensor);
  return found != sums_.end() ? found->second : ir::Value();
}

bool Lowering::IsNotNegative(const ir::Dim& dim) {
  if (graph_.symbols().IsSize(dim)) return true;
  if (guards_ == nullptr || !guards_->Assume(graph_.symbols(), dim)) return false;
  graph_.symbols().NoteSize(dim);
  return true;
}

}  // namespace zentf::onnx
