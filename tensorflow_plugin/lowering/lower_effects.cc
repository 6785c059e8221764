// The effects that a loop may have: assertions, and advancing a seed. A region is a pure function,
// so each becomes a variable of the loop, and in the end a result.
//
// A region cannot write to a variable while it runs. So a loop that writes to one stays with
// TensorFlow, unless the variable is a seed: each iteration adds a constant to it, and nothing but
// random draws depends on it. Before such a loop starts, all the seeds that it can use are reserved
// by adding to the variable, so that no other caller gets them. Those that it has not used are
// given back afterwards; see pass/seeds.h. A graph that stands alone has its variables to itself,
// so there any of them may be written, and becomes a state of the model.
#include <algorithm>

#include "engine/ir/ops.h"
#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

constexpr Reason kNotSeed = {Code::kVariable, "it writes to a variable that is not a seed"};

// For one loop. A bound such as the largest int32 only means "no limit", and reserving that many
// would take an int32 seed back to where it was.
constexpr int64_t kMostReservedSeeds = 10'000'019;

// Whether the state at that port is drawn from, and affects nothing else but its own next value.
bool OnlySeedsDraws(const Iteration& iteration, int port) {
  bool draws = false;
  std::set<Value> derived = {iteration.state.output(port)};
  for (Values pending = {*derived.begin()}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    for (Node* user : value->users) {
      if (As<schema::Multinomial>(*user) && user->inputs[2] == value) {
        draws = true;
      } else if (!As<schema::Integer>(*user) && !As<schema::Cast>(*user)) {
        return false;
      } else if (derived.insert(user->output()).second) {
        pending.push_back(user->output());
      }
    }
  }
  const auto is_derived = [&](Value value) { return derived.contains(value); };
  return draws && !is_derived(iteration.condition) &&
         std::ranges::count_if(iteration.next, is_derived) == 1;
}

// What each iteration adds to the seed at that port.
Value IncrementOf(Builder& builder, const Iteration& iteration, int port) {
  const Value seed = iteration.state.output(port);
  Value sum = builder.Integers({0, 0}, seed->dtype);
  for (Value value = iteration.next[port]; value != seed;) {
    const Values* terms = Match(value, IntegerKind::kAdd);
    Need(terms, kNotSeed);
    const int side = IntegersOf((*terms)[0]) ? 0 : 1;
    sum = builder.Apply(IntegerKind::kAdd, {sum, (*terms)[side]});
    Need(IntegersOf(sum) && sum->shape == Shape{2}, kNotSeed);
    value = (*terms)[1 - side];
  }
  return builder.Canonical(sum);
}

// Whether it is known before the region runs, with no layer or loop to compute twice.
bool IsKnownBeforehand(Builder& builder, Value value) {
  const auto is_cheap = [&](const Node* node) {
    return node->scope == builder.top() && node->bodies.empty() &&
           (!node->operation || TraitsOf(*node->operation).work != schema::Work::kLayer);
  };
  return std::ranges::all_of(builder.PostOrder({value}, [](const Node&) { return false; }),
                             is_cheap);
}

Value MostIterations(Builder& builder, const Iteration& iteration) {
  const Value cap = builder.Integer(kMostReservedSeeds);
  Value most = cap;
  for (const auto& [first, limit] : BoundsOf(builder, iteration)) {
    const Value count = builder.Apply(IntegerKind::kSub, {builder.Cast(limit, DType::kInt64),
                                                          builder.Cast(first, DType::kInt64)});
    if (IsKnownBeforehand(builder, count))
      most = builder.Apply(IntegerKind::kMinimum, {most, count});
  }
  Need(most != cap, Code::kVariable, "it advances a seed, and its iterations have no known bound");
  return builder.Apply(IntegerKind::kMaximum, {most, builder.Integer(0)});
}

}  // namespace

std::vector<int> Lowering::CarrySeeds(int frame) {
  const StockGraph& graph = facts_.graph();
  std::map<int, Port> handles;
  std::map<int, DType> read, assigned;
  for (const auto [id, is_frame] : graph.frame(frame).units) {
    if (is_frame || graph[id].data_inputs == 0) continue;
    const StockNode& node = graph[id];
    const int variable = facts_[node.inputs[0].node].variable;
    if (variable < 0) continue;
    if (node.op == "Enter") handles.emplace(variable, node.inputs[0]);
    if (node.op == "ReadVariableOp") read[variable] = node.Type("dtype");
    if (node.op == "AssignVariableOp") assigned[variable] = node.Type("dtype");
  }
  std::vector<int> variables;
  for (const auto& [variable, dtype] : assigned) {
    Need(!in_loop() && handles.contains(variable) &&
             (facts_.stands_alone() || read[variable] == dtype) &&
             graph[variable].device == device_,
         Code::kVariable, "it writes to a variable");
    const Port handle = handles[variable];
    const Type type = TypeFrom({dtype, facts_.VariableShape(handle)});
    Need(facts_.stands_alone() || (IsIntegral(dtype) && type.shape == Shape{2}), kNotSeed);
    if (!written_.contains(variable)) {
      Value& input = sources_[{InputSource::Kind::kRead, handle}];
      if (!input) input = builder_.AddInput(Trusted(type, trust_, true), Origin::kData);
      written_[variable] = {handle, input, builder_.Integers({0, 0}, dtype)};
    }
    variables.push_back(variable);
  }
  return variables;
}

void Lowering::ReserveSeeds(WrittenVariable& seed, const Iteration& iteration, int port) {
  Need(OnlySeedsDraws(iteration, port), kNotSeed);
  const Value increment = IncrementOf(builder_, iteration, port);
  const Value count = builder_.Cast(MostIterations(builder_, iteration), increment->dtype);
  seed.reserved = builder_.Apply(
      IntegerKind::kAdd, {seed.reserved, builder_.Apply(IntegerKind::kMul, {count, increment})});
}

void Lowering::LowerAssignment(int id) {
  const StockNode& node = facts_.graph()[id];
  Need(node.data_inputs == 2, Code::kMalformed, "it has the wrong number of inputs");
  const int variable = facts_[node.inputs[0].node].variable;
  const int depth = builder_.scope()->depth;
  Need(depth == 0 ? written_.contains(variable)
                  : depth == 1 && std::ranges::count(carried_, variable) > 0,
       Code::kVariable, "it writes to a variable in a branch or an inner loop");
  Value& value = written_[variable].value;
  const Value next = ValueOf(node.inputs[1]);
  Need(next->dtype == value->dtype &&
           (depth == 0 || trust_ != Trust::kEverything || SameShape(next, value)),
       Code::kVariable, "it may change the shape of a variable");
  value = next;
  lowered_[id] = {};
}

void Lowering::LowerAssertion(int id) {
  const StockGraph& graph = facts_.graph();
  const StockNode& node = graph[id];
  Need(node.data_inputs > 0, Code::kMalformed, "it has the wrong number of inputs");
  lowered_[id] = {};
  Values inputs = {ValueOf(node.inputs[0])};
  if (ScalarOf(inputs[0]) == 1) return;
  schema::Assert assertion = {{""}, node.Int("summarize", 3)};
  for (int i = 1; i < node.data_inputs; ++i) {
    const StockNode& shown = graph[node.inputs[i].node];
    assertion.texts.back() += i == 1 ? "[" : " [";
    if (const auto text = shown.op == "Const" ? ReadText(shown.Tensor("value")) : std::nullopt) {
      assertion.texts.back() += StrCat(*text, "]");
    } else {
      inputs.push_back(ValueOf(node.inputs[i]));
      assertion.texts.emplace_back("]");
    }
  }
  for (const Value input : inputs)
    Need(IsPlain(input->dtype) && input->dtype != DType::kComplex, kUnhandledType);
  builder_.SetContext(node.name, builder_.scope());
  checks_.Add(builder_.Add(assertion, inputs));
}

Lowering::Effects Lowering::TakeEffects() {
  Effects effects;
  for (const auto& [variable, written] : written_) effects.written.push_back(written);
  if (checks_.AnyIn(builder_.top())) effects.assertions = checks_.Take(builder_, builder_.top());
  return effects;
}

}  // namespace zentf::lowering
