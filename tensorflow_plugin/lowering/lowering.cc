#include "tensorflow_plugin/lowering/lowering.h"

#include <algorithm>

#include "engine/compose/rounding.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace compose;
using namespace graphdef;
using namespace ir;

bool ReadsOnlyShapes(const StockNode& node) {
  return node.Is({"Shape", "ShapeN", "Size", "ZerosLike", "OnesLike"});
}

// Whether the elements of its results are elements of its inputs.
bool PassesElementsOn(const StockNode& node) {
  using enum StockOp::Takes;
  const StockOp* stock_op = FindStockOp(node.op);
  return (stock_op && (stock_op->takes == kTensorsToMove || stock_op->takes == kAnything) &&
          !ReadsOnlyShapes(node)) ||
         node.Is({"StopGradient", "PreventGradient", "Snapshot", "Select", "SelectV2", "Switch",
                  "Merge", "NextIteration", "Exit"});
}

bool HasSeveralReaders(const StockGraph& graph, Port port) {
  const auto reads = [&](Use use) {
    return use.index == port.index && !ReadsOnlyShapes(graph[use.node]);
  };
  return std::ranges::count_if(graph[port.node].uses, reads) > 1;
}

}  // namespace

Type TypeFrom(const Declaration& declaration) {
  constexpr int kReferenceOffset = 100;
  const auto dtype = static_cast<DType>(static_cast<int>(declaration.dtype) % kReferenceOffset);
  Type type = {IsPlain(dtype) || dtype == kResourceDType ? dtype : kNoDType};
  if (declaration.shape) type.shape.emplace(declaration.shape->begin(), declaration.shape->end());
  return type;
}

Type Trusted(Type type, Trust trust, bool weight) {
  if (trust >= (weight ? Trust::kSizesOfWeights : Trust::kEverything)) return type;
  if (trust == Trust::kNothing || !type.shape) return {type.dtype};
  // Integers that are followed are sizes, and how many there are is a matter of ranks.
  return {type.dtype, type.elements ? *type.shape : Shape(type.rank(), Dim::Unknown())};
}

std::vector<std::span<const StockOp>> StockOpFamilies() {
  return {ElementwiseOps(),  LayerOps(),  WindowOps(),     ImageOps(),
          SignalOps(),       LookupOps(), EncodingOps(),   SelectionOps(),
          QuantisationOps(), GlueOps(),   RearrangingOps()};
}

const StockOp* FindStockOp(std::string_view op) {
  static const auto* const kByOp = [] {
    auto* table = new std::unordered_map<std::string_view, const StockOp*>;
    for (const auto family : StockOpFamilies()) {
      for (const StockOp& stock_op : family) table->emplace(stock_op.op, &stock_op);
    }
    return table;
  }();
  const auto found = kByOp->find(op);
  return found != kByOp->end() ? found->second : nullptr;
}

Value Call::Float(size_t index) {
  Need(index < inputs.size(), Code::kMalformed, "it lacks an input");
  const Value input = inputs[index];
  Need(IsFloating(input->dtype), Code::kType, "its type is not float32, bfloat16 or float16");
  if (IsNarrowFloat(input->dtype)) narrow = input->dtype;
  return Widen(builder, input);
}

Value Call::FloatOrWeight(size_t index) {
  Float(index);
  return WidenUnlessWeight(builder, inputs[index]);
}

void Lowering::Expose(const std::vector<int>& nodes, const std::vector<Port>& results) {
  const StockGraph& graph = facts_.graph();
  const std::set<int> members(nodes.begin(), nodes.end());
  std::vector<int> pending;
  pending.reserve(results.size());
  for (const Port result : results) pending.push_back(result.node);
  for (const int id : nodes) {
    if (graph[id].op == "Cast" && graph[id].data_inputs == 1)
      pending.push_back(graph[id].inputs[0].node);
  }
  while (!pending.empty()) {
    const int id = pending.back();
    pending.pop_back();
    if (!members.contains(id) || !exposed_.insert(id).second || !PassesElementsOn(graph[id]))
      continue;
    for (int i = 0; i < graph[id].data_inputs; ++i) pending.push_back(graph[id].inputs[i].node);
  }
}

Value Lowering::ValueOf(Port port) {
  if (facts_[port.node].same_read >= 0) port.node = facts_[port.node].same_read;
  if (const auto found = lowered_.find(port.node); found != lowered_.end()) {
    Need(port.index < std::ssize(found->second), Code::kBoundary,
         "it reads an output that we do not compute");
    return found->second[port.index];
  }
  Value& input = sources_[{InputSource::Kind::kTensor, port}];
  if (!input) {
    const bool weight = facts_[port.node].weight && facts_.graph()[port.node].device == device_;
    input = import_(port, weight ? Origin::kWeights : Origin::kData);
    if (input->dtype == kResourceDType) handles_.emplace(input, port);
  }
  const std::optional<schema::Constant> constant = facts_.SmallConstant(port.node);
  if (constant) return builder_.Constant(*constant);
  return IntegersOf(input) ? builder_.Canonical(input) : input;
}

Value Lowering::InputFor(InputSource source, const Declaration& declaration) {
  Need(IsPlain(declaration.dtype), kUnhandledType);
  Value& input = sources_[source];
  if (!input) {
    const bool weight = facts_.caches_weights();
    const Trust trust = source.kind == InputSource::Kind::kConstant ? Trust::kEverything : trust_;
    input = builder_.AddInput(Trusted(TypeFrom(declaration), trust, true),
                              weight ? Origin::kWeights : Origin::kData);
  }
  return input;
}

Value Lowering::Read(Value handle, DType dtype, InputSource::Kind kind) {
  const auto found = handles_.find(handle);
  const int variable = found != handles_.end() ? facts_[found->second.node].variable : -1;
  if (facts_.stands_alone()
          ? written_.contains(variable)
          : kind == InputSource::Kind::kRead && std::ranges::count(carried_, variable) > 0) {
    Need(written_[variable].value->dtype == dtype, kMalformed);
    return written_[variable].value;
  }
  Need(found != handles_.end() && facts_.IsReadOnly(found->second), Code::kVariable,
       "the graph may write to its variable");
  const Port port = found->second;
  Need(facts_.graph()[facts_[port.node].variable].device == device_, Code::kVariable,
       "its variable is on another device");
  return InputFor({kind, port}, {dtype, facts_.VariableShape(port)});
}

void Lowering::Lower(Unit unit) {
  const std::vector<int> nodes = facts_.graph().NodesOf(unit);
  device_ = facts_.graph()[nodes.front()].device;
  const std::map<int, WrittenVariable> written = written_;
  try {
    for (const int id : nodes) {
      if (facts_[id].obstacle) throw Refusal(*facts_[id].obstacle);
      Need(facts_.graph()[id].device == device_, Code::kPlacement, "it spans several devices");
    }
    unit.is_frame ? LowerLoop(unit.index) : LowerNode(unit.index);
  } catch (Refusal& refusal) {
    if (!unit.is_frame) refusal.node = unit.index;
    builder_.SetContext({}, builder_.top());
    for (const int id : nodes) Forget(id);
    written_ = written;
    carried_.clear();
    throw;
  }
}

void Lowering::LowerNode(int id) {
  const StockNode& node = facts_.graph()[id];
  builder_.SetContext(node.name, builder_.scope());
  Values inputs;
  for (int i = 0; i < node.data_inputs; ++i) inputs.push_back(ValueOf(node.inputs[i]));
  Values outputs = DispatchWithRanks(id, std::move(inputs));
  for (const Use use : node.uses) {
    Need(use.index < std::ssize(outputs), Code::kBoundary,
         "an output that we do not compute is read");
  }
  // One Identity can stand in for one output.
  Need(!facts_[id].fetched ||
           (outputs.size() <= 1 && node.op.find("FusedBatchNorm") == std::string::npos),
       Code::kBoundary, "it is fetched and has several outputs");
  for (int port = 0; port < std::ssize(outputs); ++port) {
    Value& output = outputs[port] = builder_.Canonical(outputs[port]);
    // A sole reader that can see the value rounds it by itself.
    if (Unrounded(output) && exposed_.contains(id) &&
        (facts_[id].fetched || HasSeveralReaders(facts_.graph(), {id, port}))) {
      output = Narrow(builder_, WidenRounded(builder_, output), output->dtype);
    }
  }
  lowered_[id] = std::move(outputs);
}

Values Lowering::DispatchWithRanks(int id, Values inputs) {
  if (ranked_ == nullptr) return Dispatch(id, std::move(inputs));
  try {
    return Dispatch(id, inputs);
  } catch (const Refusal&) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int rank = ranked_->ValueOf(facts_.graph()[id].inputs[i])->rank();
      if (rank >= 0 && IsPlain(inputs[i]->dtype)) inputs[i] = builder_.WithRank(inputs[i], rank);
    }
    return Dispatch(id, std::move(inputs));
  }
}

Values Lowering::Dispatch(int id, Values inputs) {
  const StockNode& node = facts_.graph()[id];
  if (node.op == "Const") {
    if (const auto constant = facts_.SmallConstant(id)) return {builder_.Constant(*constant)};
    Need(has_variables(), Code::kBoundary, "it is a weight");
    return {
        InputFor({InputSource::Kind::kConstant, {id, 0}}, ReadDeclaration(node.Tensor("value")))};
  }
  const StockOp* stock_op = FindStockOp(node.op);
  if (!stock_op) throw Refusal(Code::kUnknownOp, StrCat("we have no kernel for ", node.op));
  Need(stock_op->inputs == kAnyNumber ? !inputs.empty() : stock_op->inputs == node.data_inputs,
       Code::kMalformed, "it has the wrong number of inputs");

  Call call = {node, *this, builder_, std::move(inputs)};
  for (const Value input : call.inputs) {
    Need(IsPlain(input->dtype) || stock_op->takes == StockOp::Takes::kAnything, kUnhandledType);
    if (stock_op->takes == StockOp::Takes::kTensorsToMove && IsNarrowFloat(input->dtype) &&
        (Unrounded(input) || ScalarOf(input))) {
      call.narrow = input->dtype;
    }
  }
  if (IsComplex(call)) return LowerComplex(call, *stock_op);
  for (Value& input : call.inputs)
    input = IsNarrowFloat(call.narrow) ? Widen(builder_, input) : input;
  Values outputs = stock_op->lower(call);
  for (Value& output : outputs) output = Narrow(builder_, output, call.narrow);
  return outputs;
}

}  // namespace zentf::lowering
