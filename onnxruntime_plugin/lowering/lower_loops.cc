// Loop, which tf2onnx writes for every recurrent layer that it does not recognise.
#include <algorithm>

#include "engine/base/function_ref.h"
#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {
namespace {

// Forgets the sizes that the next value of a variable does not bear out. True if there were any.
bool Relax(ir::Type& assumed, Value next) {
  Need(assumed.dtype == next->dtype && assumed.rank() == next->rank(), Code::kControlFlow,
       "a variable of the loop changes its rank");
  bool changed = false;
  for (int axis = 0; axis < assumed.rank(); ++axis) {
    if (!assumed.dim(axis).known || assumed.dim(axis) == next->dim(axis)) continue;
    assumed.shape.value()[axis] = Dim::Unknown();
    changed = true;
  }
  return changed;
}

// Whether a size is known outside that scope.
bool IsKnownOutside(const ir::Symbols& symbols, const Dim& dim, const ir::Scope* scope) {
  return std::ranges::all_of(dim.symbols, [&](int32_t id) {
    const ir::Symbol& symbol = symbols[id];
    if (symbol.node != nullptr) return !symbol.node->scope->IsWithin(scope);
    return std::ranges::all_of(symbol.operands, [&](const Dim& operand) {
      return IsKnownOutside(symbols, operand, scope);
    });
  });
}

Value Stacked(Op& op, Value list, Value item, const Dim& count, const ir::Scope* body) {
  Shape shape;
  for (const Dim& dim : *item->shape)
    shape.push_back(IsKnownOutside(op.symbols(), dim, body) ? dim : -1);
  const Value stack = op.g.Add(
      schema::List{ir::ListKind::kStack, item->dtype, count.is_constant() ? count.offset : -1},
      {list, op.g.Integers(shape)});
  // Types do not follow the length of a list.
  if (op.symbols().IsSize(count)) stack->shape.value()[0] = count;
  return stack;
}

bool PassesThrough(const Graph& body, const Tensor* input, const Tensor* output) {
  return input == output || std::ranges::any_of(body.nodes, [&](const Node& node) {
           return node.op == "Identity" && node.inputs[0] == input && node.outputs[0] == output;
         });
}

struct Iteration {
  Value condition;  // Whether it runs. It depends on the state before it.
  Values next;
  Values items;  // Each joins a list.
};

struct LoopResults {
  Value count;  // Of the iterations.
  Values last;
  Values stacks;  // The lists, as tensors of `room` items. Those that no iteration set are zeros.
};

// `lists` has the types of their items. `iterate` gets the number of the iteration and the state,
// and may be called several times.
//
// The engine's state is the counter, the variables and the lists. Their shapes are assumed to be
// the first ones, until an iteration shows otherwise.
LoopResults BuildLoop(Op& op, const Values& first, std::span<const DType> lists, Value room,
                      FunctionRef<Iteration(Value number, const Values& state)> iterate) {
  constexpr int kMostDepth = 3;  // Each level may be lowered several times.
  op.NeedEnabled(Feature::kLoop);
  ir::Scope* const outer = op.g.scope();
  Need(outer->depth < kMostDepth, Code::kControlFlow, "its loops are nested too deeply");
  // The analysis of the batch goes through the nodes by their age, so these precede the loop.
  Values inputs = {op.g.Integer(0)};
  inputs.insert(inputs.end(), first.begin(), first.end());
  for (const DType dtype : lists)
    inputs.push_back(
        op.g.Add(schema::List{ir::ListKind::kReserve, dtype}, {op.g.Integer(-1), room}));
  std::vector<ir::Type> types;
  for (const Value value : inputs) types.push_back({value->dtype, value->shape});
  const auto variables = [&](ir::Node& state) {
    const Values all = ir::OutputsOf(state.output());
    return Values(all.begin() + 1, all.begin() + 1 + std::ssize(first));
  };

  ir::Scope* body = nullptr;
  Iteration iteration;
  for (bool settled = false; !settled;) {
    op.g.SetContext(op.node.name, outer);
    body = op.g.OpenLoop(types);
    op.g.SetContext(op.node.name, body);
    iteration = iterate(body->state->output(0), variables(*body->state));
    settled = true;
    for (size_t i = 0; i < first.size(); ++i) settled &= !Relax(types[i + 1], iteration.next[i]);
  }

  const Value number = body->state->output(0), count = op.Of(IntegerKind::kAdd, number, 1);
  const int first_list = static_cast<int>(first.size()) + 1;
  Values next = {count};
  next.insert(next.end(), iteration.next.begin(), iteration.next.end());
  for (int port = first_list; const Value item : iteration.items) {
    next.push_back(op.g.Add(schema::List{ir::ListKind::kSetItem, item->dtype},
                            {body->state->output(port++), number, item}));
  }
  op.g.SetContext(op.node.name, outer);
  inputs.push_back(iteration.condition);
  inputs.insert(inputs.end(), next.begin(), next.end());
  ir::Node& loop = op.g.CloseLoop(body, inputs, types);

  LoopResults results = {loop.output(0), variables(loop), {}};
  for (int port = first_list; const Value item : iteration.items)
    results.stacks.push_back(Stacked(op, loop.output(port++), item, KnownAs(room), body));
  return results;
}

// The body takes the iteration's number, the condition and the variables. It gives the last two for
// the next iteration, and then the items of the scan outputs.
Values Loop(Op& op) {
  // Each scan output reserves a place for every iteration that the loop may run.
  constexpr int64_t kMostRoom = 1 << 16;
  const auto* subgraph = op.Find<std::unique_ptr<Graph>>("body");
  Need(subgraph != nullptr && op.node.inputs.size() >= 2, kMalformed);
  const Graph& body = **subgraph;
  const size_t carried = op.node.inputs.size() - 1;  // With the condition.
  Need(body.inputs.size() == carried + 1 && body.outputs.size() >= carried, kMalformed);
  const size_t scans = body.outputs.size() - carried;
  const Value limit =
      op.Has(0) ? op.g.Canonical(op.Reshape(op.Indices(0), {})) : op.g.Integer(INT64_MAX);
  const Dim known_limit = KnownAs(limit);
  Need(scans == 0 || !op.lowering.is_survey() ||
           (op.symbols().IsSize(known_limit) && known_limit.offset <= kMostRoom),
       Code::kControlFlow,
       "it has scan outputs, and no bound on its length that follows from sizes");

  Values all = {op.Has(1) ? op.In(1) : op.g.Scalar(1, DType::kBool)}, first;
  for (size_t i = 1; i < carried; ++i) all.push_back(op.In(i + 1));
  std::vector<size_t> changing;
  for (size_t i = 0; i < carried; ++i) {
    if (PassesThrough(body, body.inputs[i + 1], body.outputs[i])) continue;
    changing.push_back(i);
    first.push_back(all[i]);
  }
  const bool may_stop_early = ir::ScalarOf(all[0]) != 1 || (!changing.empty() && changing[0] == 0);
  std::vector<DType> item_types(scans);
  for (size_t i = 0; i < scans; ++i) item_types[i] = op.TypeOfOutput(carried - 1 + i);
  const auto iterate = [&](Value number, const Values& state) {
    for (size_t i = 0; i < changing.size(); ++i) all[changing[i]] = state[i];
    op.lowering.Bind(*body.inputs[0],
                     body.inputs[0]->shape == Dims{1} ? op.ExpandDims(number, 0) : number);
    for (size_t i = 0; i < carried; ++i) op.lowering.Bind(*body.inputs[i + 1], all[i]);
    Iteration iteration;
    iteration.condition = op.Of(IntegerKind::kLogicalAnd, op.Of(IntegerKind::kLess, number, limit),
                                op.Reshape(all[0], {}));
    ir::Scope* const inside = op.g.scope();
    for (const Node& node : body.nodes) op.lowering.Lower(node, inside);
    op.g.SetContext(op.node.name, inside);
    for (const size_t i : changing) iteration.next.push_back(op.lowering.ValueOf(*body.outputs[i]));
    for (size_t i = 0; i < scans; ++i) {
      iteration.items.push_back(op.lowering.ValueOf(*body.outputs[carried + i]));
      Need(iteration.items.back()->dtype == item_types[i], kMalformed);
    }
    return iteration;
  };
  const LoopResults results = BuildLoop(op, first, item_types, limit, iterate);

  for (size_t i = 0; i < changing.size(); ++i) all[changing[i]] = results.last[i];
  Values outputs(all.begin() + 1, all.end());
  const Value begin = op.g.Integers({0}), end = op.ExpandDims(results.count, 0),
              step = op.g.Integers({1});
  for (const Value stack : results.stacks) {
    outputs.push_back(may_stop_early ? op.g.Add(schema::StridedSlice{}, {stack, begin, end, step})
                                     : stack);
  }
  return outputs;
}

constexpr TableRow kLoopOps[] = {{"Loop", Loop}};

}  // namespace

Table LoopOps() { return kLoopOps; }

}  // namespace zentf::onnx
