#include "tensorflow_plugin/pass/survey.h"

#include <algorithm>

#include "tensorflow_plugin/lowering/refusals.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::pass {
namespace {

using namespace graphdef;
using namespace ir;
using namespace lowering;

// Bounds the copying of shared nodes into regions.
constexpr int kMaxSharedAncestry = 32;

bool IsCostly(const Node& node) {
  if (Is(node, LayoutKind::kGather)) {
    const Value table = node.inputs[0];
    return table.node->origin == Origin::kWeights && table->rank() == 2 &&
           (table->dtype == DType::kFloat || IsByte(table->dtype) || As<schema::Cast>(table)) &&
           Enabled(Feature::kEmbedding);
  }
  return node.operation && TraitsOf(*node.operation).work == schema::Work::kLayer;
}

bool ForwardsInput(const StockNode& node) {
  return node.data_inputs > 0 && node.Is({"Identity", "Enter", "Exit", "Switch"});
}

// TensorFlow loses the rank of whatever follows a feed, so common ops are followed here.
bool KeepsShape(const StockNode& node) {
  return node.data_inputs > 0 &&
         node.Is({"Atan", "CheckNumerics", "ClipByValue", "LRN", "Round", "Sign", "Cast"});
}

// Keras hands grouped convolutions to XLA. A plugin is not shown the bodies of functions, so only
// the name tells that the result has the rank of the image and the filter.
bool CallsConvolution(const StockNode& node) {
  const std::string_view name = node.FunctionName("f");
  return node.Bool("_XlaMustCompile") &&
         (name.starts_with("__inference__conv_xla_") ||
          name.starts_with("__inference__jit_compiled_convolution_op_"));
}

std::string_view LayerOf(const StockNode& node) {
  return node.name.substr(0, node.name.rfind('/') + 1);
}

// All that a feed is sure to share with the tensor that it replaces.
Type AsFed(Type type) {
  if (type.shape) type.shape->assign(type.rank(), Dim::Unknown());
  type.elements.reset();
  return type;
}

}  // namespace

Survey::Survey(const Facts& facts, const Request& request, const Bars& bars)
    : facts_(facts),
      graph_(facts.graph()),
      request_(request),
      bars_(bars),
      lowering_(facts, builder_, Trust::kEverything,
                [this](Port port, Origin origin) {
                  const Type type = Describe(port);
                  return builder_.AddInput(facts_[port.node].may_be_fed ? AsFed(type) : type,
                                           origin);
                }),
      entry_of_(graph_.size(), -1),
      ancestry_(graph_.size()),
      reasons_(graph_.size()) {
  for (const Unit unit : graph_.frame(0).units) Visit(unit);
}

const Type& Survey::TypeOf(Port port) {
  const Value value = lowering_.ValueOf(port);
  return value.node->outputs[value.port];
}

bool Survey::IsList(Port port) {
  const StockNode& node = graph_[port.node];
  // Inside a loop, only the Exits have outputs that others can read.
  const Entry& entry = entries_[entry_of_[port.node]];
  return port.index != kControl && entry.runnable && (!entry.unit.is_frame || node.op == "Exit") &&
         TypeOf(port).dtype == DType::kList;
}

void Survey::Visit(Unit unit) {
  Entry entry = {unit, graph_.NodesOf(unit)};
  TryToLower(entry);
  if (unit.is_frame && !entry.runnable) {
    for (const Unit inner : graph_.frame(unit.index).units) Visit(inner);
    return;
  }
  for (const int id : entry.nodes) entry_of_[id] = static_cast<int>(entries_.size());
  if (entry.runnable) {
    DecideSharing(entry);
  } else if (const StockNode& node = graph_[unit.index];
             ForwardsInput(node) || KeepsShape(node) || CallsConvolution(node)) {
    // Done in order, so that describing a long chain of them never recurses far.
    for (const Use use : node.uses) {
      if (use.index != kControl) lowering_.ValueOf({unit.index, use.index});
    }
  }
  if (!unit.is_frame && CanReclaim(unit.index)) reclaimed_.insert(unit.index);
  entries_.push_back(std::move(entry));
}

void Survey::TryToLower(Entry& entry) {
  const auto blame = [&](const std::optional<Refusal>& reason) {
    for (const int id : entry.nodes) reasons_[id] = reason;
  };
  if (!entry.unit.is_frame) {
    const int id = entry.unit.index;
    const StockNode& node = graph_[id];
    if (node.op == "LoopCond") return;  // It keeps the reason of its loop.
    if (facts_[id].obstacle) return blame(Refusal(*facts_[id].obstacle));
    if (node.op != "Const" && !FindStockOp(node.op)) return blame(Refusal(kNoKernel));
    if (node.op == "ReadVariableOp" || OnlyRelaysStockNodes(node))
      return blame(Refusal(Code::kTooCheap, "it is not costly"));
  }
  for (const int id : entry.nodes) {
    if (const auto bar = bars_.find(id); bar != bars_.end()) return blame(bar->second);
  }
  const size_t first = builder_.nodes().size();
  try {
    lowering_.Lower(entry.unit);
  } catch (const Refusal& refusal) {
    return blame(refusal);
  }
  blame(std::nullopt);
  entry.runnable = true;
  for (size_t i = first; i < builder_.nodes().size(); ++i) {
    const Node& node = builder_.nodes()[i];
    entry.costly |= IsCostly(node);
    const bool is_formula = As<schema::Elementwise>(node) || As<schema::FakeQuant>(node);
    if (is_formula && node.outputs[0].rank() != 0) ++entry.formulas;
  }
  entry.costly |= entry.unit.is_frame && entry.formulas > 0;
  for (const int id : entry.nodes) {
    if (!facts_[id].may_be_fed) continue;
    fed_types_[id] = TypeOf({id, 0});
    lowering_.Forget(id);
  }
}

// Such nodes are the pivots of branches and loops. In a region they would only hold others up.
bool Survey::OnlyRelaysStockNodes(const StockNode& node) const {
  if (!node.Is({"Identity", "NoOp"})) return false;
  if (!node.has_controls())
    return node.inputs.empty() || graph_[node.inputs[0].node].op == "Switch";
  return std::none_of(node.inputs.begin(), node.inputs.end(), [&](Port input) {
    return entry_of_[input.node] >= 0 && entries_[entry_of_[input.node]].runnable;
  });
}

// The same wrapper serves NCHW and 3-D, which only XLA can run, and hides the layout.
bool Survey::CanReclaim(int id) {
  const StockNode& node = graph_[id];
  const std::optional<Reason>& obstacle = facts_[id].obstacle;
  if (!obstacle || obstacle->code != Code::kOtherCompiler || !CallsConvolution(node)) return false;
  const auto is_own_bias = [&](Use use) {
    const StockNode& reader = graph_[use.node];
    return use.index == 0 && reader.op == "BiasAdd" &&
           reader.String("data_format", "NHWC") == "NHWC" && !LayerOf(node).empty() &&
           LayerOf(reader) == LayerOf(node);
  };
  const Type& type = TypeOf({id, 0});
  return Enabled(Feature::kConv) && (type.rank() == 3 || type.rank() == 4) &&
         IsFloating(type.dtype) &&
         (std::any_of(node.uses.begin(), node.uses.end(), is_own_bias) || HasChannelsLast(node));
}

// Whether the sizes that the convolution was traced with rule out that its channels come first.
bool Survey::HasChannelsLast(const StockNode& call) {
  if (call.data_inputs != 2) return false;
  const auto is_filter = [&](int i) {
    return facts_[call.inputs[i].node].variable >= 0 || facts_[call.inputs[i].node].weight;
  };
  if (is_filter(0) == is_filter(1)) return false;
  const Port weights = call.inputs[is_filter(0) ? 0 : 1];
  const Type filter = facts_[weights.node].variable < 0
                          ? TypeOf(weights)
                          : TypeFrom({DType::kFloat, facts_.VariableShape(weights)});
  const Dim channels = TypeOf(call.inputs[is_filter(0) ? 1 : 0]).dim(1);
  const Dim in_group = filter.dim(-2);
  const Dim outputs = filter.dim(-1);
  const auto is_known = [](const Dim& dim) { return dim.is_constant() && dim.offset > 0; };
  return is_known(channels) && is_known(in_group) && is_known(outputs) &&
         (channels.offset % in_group.offset != 0 ||
          outputs.offset % (channels.offset / in_group.offset) != 0);
}

void Survey::DecideSharing(Entry& entry) {
  const int id = entry.unit.index;
  if (entry.unit.is_frame || entry.costly || facts_[id].preserved || graph_[id].has_controls())
    return;
  int ancestry = 1;
  for (const Port input : graph_[id].inputs) {
    if (entry_of_[input.node] < 0) return;
    const Entry& producer = entries_[entry_of_[input.node]];
    if (producer.runnable ? !producer.shared : !facts_[input.node].weight) return;
    ancestry += ancestry_[input.node];
  }
  ancestry_[id] = ancestry;
  entry.shared = ancestry <= kMaxSharedAncestry;
}

Type Survey::Describe(Port port) {
  const StockNode& node = graph_[port.node];
  if (const auto fed = fed_types_.find(port.node); fed != fed_types_.end()) return fed->second;
  if (node.op == "_Arg") return TypeFrom({node.Type("T"), node.Shape("_output_shapes")});
  if (node.op == "Const") return TypeFrom(ReadDeclaration(node.Tensor("value")));
  if (node.op == "VarHandleOp") return {kResourceDType};
  if (node.Is({"VariableV2", "Placeholder", "PlaceholderWithDefault"})) {
    const Type type = TypeFrom({node.Type("dtype"), node.Shape("shape")});
    // Old graphs write a scalar shape for an unknown one.
    return type.rank() == 0 ? Type{type.dtype} : AsFed(type);
  }
  if (node.op == "ReadVariableOp" && node.data_inputs == 1) {
    return TypeFrom({node.Type("dtype"), facts_.VariableShape(node.inputs[0])});
  }
  if (ForwardsInput(node) || KeepsShape(node)) {
    const Type& input = TypeOf(node.inputs[0]);
    const DType dtype = TypeFrom({node.Type(node.op == "Cast" ? "DstT" : "T"), {}}).dtype;
    return {dtype, input.shape, ForwardsInput(node) ? input.elements : std::nullopt};
  }
  Type type = AskTensorFlow(port);
  for (int i = 0; !type.shape && CallsConvolution(node) && i < node.data_inputs; ++i) {
    const Type& input = TypeOf(node.inputs[i]);
    if (IsPlain(input.dtype)) type.shape = AsFed(input).shape;
  }
  return type;
}

Type Survey::AskTensorFlow(Port port) {
  const StockNode& node = graph_[port.node];
  if (request_.output_properties) {
    const std::vector<std::string> outputs = request_.output_properties(std::string(node.name));
    if (port.index < std::ssize(outputs)) return TypeFrom(ReadDeclaration(outputs[port.index]));
  }
  return TypeFrom({node.op == "Merge" && port.index == 0 ? node.Type("T") : kNoDType, {}});
}

}  // namespace zentf::pass
