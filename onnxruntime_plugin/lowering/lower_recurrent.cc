// RNN, GRU and LSTM. Each direction becomes a loop, from which the rules hoist the input's product.
//
// Inputs: x [steps, batch, features], the weights for x and for the state, both their biases, the
// texts' lengths, and the first states. All but x and the lengths have the directions first.
#include <algorithm>
#include <map>

#include "onnxruntime_plugin/lowering/loops.h"

namespace zentf::onnx {
namespace {

using enum Opcode;

enum RecurrentInput : uint8_t {
  kSequence,
  kInputWeights,
  kStateWeights,
  kBiases,
  kLengths,
  kFirstState
};

// One direction of a layer. Its gates lie one after another in the weights and the biases.
class Cell {
 public:
  Cell(Op& op, int direction, int gates, std::vector<Opcode> activations)
      : op(op),
        direction_(direction),
        units_(op.Int("hidden_size", 0)),
        gates_(gates),
        activations_(std::move(activations)) {
    Need(units_ >= 1 && op.In(kInputWeights)->rank() == 3 && op.In(kStateWeights)->rank() == 3 &&
             op.In(kInputWeights)->dim(1) == gates * units_ &&
             op.In(kStateWeights)->dim(1) == gates * units_ &&
             op.In(kStateWeights)->dim(2) == units_,
         kMalformed);
    Need(!op.Has(kBiases) ||
             (op.In(kBiases)->rank() == 2 && op.In(kBiases)->dim(1) == 2 * gates * units_),
         kMalformed);
    const auto* names = op.Find<std::vector<std::string>>("activations");
    for (size_t i = 0; names != nullptr && i < activations_.size(); ++i) {
      const size_t place = direction * activations_.size() + i;
      Need(place < names->size(), kMalformed);
      const std::string& name = (*names)[place];
      Need(name == "Sigmoid" || name == "Tanh" || name == "Relu", Code::kAttribute,
           "we lack one of its activations");
      activations_[i] = name == "Sigmoid" ? kSigmoid : name == "Tanh" ? kTanh : kRelu;
    }
  }

  int64_t units() const { return units_; }
  Value Own(size_t input) const { return op.Item(op.Floats(input), 0, direction_); }
  Value Activate(size_t which, Value x) const { return op.Of(activations_[which], x); }
  Value Gates(Value all, Range gates) const {
    return op.Slice(all, all->rank() - 1, gates.begin * units_, gates.size() * units_);
  }

  // Those gates' product with the weights at that input.
  Value Project(Value x, RecurrentInput weights, Range gates) const {
    const Value rows = op.Slice(Own(weights), 0, gates.begin * units_, gates.size() * units_);
    return op.g.Add(schema::MatMul{.transpose_b = true, .epilogue = {}}, {x, rows});
  }

  Value PlusBias(Value x, RecurrentInput weights, Range gates) const {
    return op.Has(kBiases) ? op.Of(kAdd, x, Bias(weights, gates)) : x;
  }

  // All the gates before their activations, if the two biases can simply be added.
  Value Sums(Value x, Value state) const {
    const Range all = {0, gates_};
    Value from_x = Project(x, kInputWeights, all);
    if (op.Has(kBiases))
      from_x = op.Of(kAdd, from_x, op.Of(kAdd, Bias(kInputWeights, all), Bias(kStateWeights, all)));
    return op.Of(kAdd, from_x, Project(state, kStateWeights, all));
  }

  Op& op;

 private:
  Value Bias(RecurrentInput weights, Range gates) const {
    const int64_t before = weights == kInputWeights ? 0 : gates_;
    return Gates(Own(kBiases), {before + gates.begin, before + gates.end});
  }

  const int direction_;
  const int64_t units_;
  const int gates_;
  std::vector<Opcode> activations_;
};

struct CellKind {
  int gates;
  int states;
  std::vector<Opcode> activations;  // The defaults.
  // Gives the next states, of which the first is also the output.
  Values (*step)(const Cell& cell, Value x, const Values& states);
};

Values PlainStep(const Cell& cell, Value x, const Values& states) {
  return {cell.Activate(0, cell.Sums(x, states[0]))};
}

// The gates are update, reset and candidate.
Values GatedStep(const Cell& cell, Value x, const Values& states) {
  Op& op = cell.op;
  const Value h = states[0];
  const bool resets_after = op.Flag("linear_before_reset");
  const Range all = {0, 3}, early = {0, resets_after ? 3 : 2}, candidate = {2, 3};
  const Value from_x = cell.PlusBias(cell.Project(x, kInputWeights, all), kInputWeights, all);
  const Value from_h = cell.PlusBias(cell.Project(h, kStateWeights, early), kStateWeights, early);
  const auto gate = [&](Range which) {
    return cell.Activate(0, op.Of(kAdd, cell.Gates(from_x, which), cell.Gates(from_h, which)));
  };
  const Value update = gate({0, 1}), reset = gate({1, 2});
  const Value recalled =
      resets_after ? op.Of(kMul, reset, cell.Gates(from_h, candidate))
                   : cell.PlusBias(cell.Project(op.Of(kMul, reset, h), kStateWeights, candidate),
                                   kStateWeights, candidate);
  const Value proposed = cell.Activate(1, op.Of(kAdd, cell.Gates(from_x, candidate), recalled));
  return {op.Of(kAdd, op.Of(kMul, op.Of(kSub, 1.0F, update), proposed), op.Of(kMul, update, h))};
}

// The gates are input, output, forget and candidate. The first three may see the cell through
// peepholes.
Values LstmStep(const Cell& cell, Value x, const Values& states) {
  constexpr size_t kPeepholes = 7;
  Op& op = cell.op;
  Need(!op.Flag("input_forget"), Code::kAttribute, "it couples its input and forget gates");
  const Values sums = op.Split(cell.Sums(x, states[0]), 1, 4);
  const auto gate = [&](int64_t which, Value seen) {
    if (!op.Has(kPeepholes)) return cell.Activate(0, sums[which]);
    return cell.Activate(
        0, op.Of(kAdd, sums[which],
                 op.Of(kMul, cell.Gates(cell.Own(kPeepholes), {which, which + 1}), seen)));
  };
  const Value c = op.Of(kAdd, op.Of(kMul, gate(2, states[1]), states[1]),
                        op.Of(kMul, gate(0, states[1]), cell.Activate(1, sums[3])));
  return {op.Of(kMul, gate(1, c), cell.Activate(2, c)), c};
}

// As [batch, 1], or null if all are whole. The lookup rejects a length beyond the steps.
Value LengthsOf(Op& op, const Dim& steps) {
  if (!op.Has(kLengths)) return {};
  Need(op.In(kLengths)->rank() == 1, kMalformed);
  const Value valid = op.g.Range(0, op.symbols().Add(steps, 1), DType::kInt64);
  return op.ExpandDims(op.Gather(valid, op.Indices(kLengths), 0), 1);
}

// Gives the outputs of all steps, and then the last states. Beyond a text's end, the outputs are
// zeros and the states stand still. So are the states of an empty text, in ONNX Runtime.
Values RunDirection(const Cell& cell, const CellKind& kind, bool backwards) {
  Op& op = cell.op;
  const Value x = op.Floats(kSequence), steps = op.g.Integer(x->dim(0));
  const Value lengths = LengthsOf(op, x->dim(0)), any_shape = op.g.Integer(-1, DType::kInt32);
  const Value inputs = op.g.Add(schema::List{ir::ListKind::kFromTensor}, {x, any_shape});
  Values first;
  for (size_t input = kFirstState; std::ssize(first) < kind.states; ++input) {
    Need(!op.Has(input) || op.In(input)->rank() == 3, kMalformed);
    first.push_back(op.g.BroadcastTo(op.Has(input) ? cell.Own(input) : op.g.Scalar(0),
                                     {x->dim(1), cell.units()}));
  }
  const auto iterate = [&](Value number, const Values& states) {
    const Value step =
        backwards ? op.Of(IntegerKind::kSub, op.Of(IntegerKind::kSub, steps, 1), number) : number;
    const Value item = op.g.Add(schema::List{ir::ListKind::kGetItem}, {inputs, step, any_shape});
    Iteration iteration = {
        op.Of(IntegerKind::kLess, number, steps), kind.step(cell, item, states), {}};
    Value output = iteration.next[0];
    if (lengths) {
      const Value is_within = op.Of(IntegerKind::kLess, step, lengths);
      output = op.Of(kSelect, is_within, output, 0.0F);
      for (size_t i = 0; i < states.size(); ++i)
        iteration.next[i] = op.Of(kSelect, is_within, iteration.next[i], states[i]);
    }
    if (op.Wants(0)) iteration.items = {output};
    return iteration;
  };
  const LoopResults loop = BuildLoop(op, first, std::vector(op.Wants(0) ? 1 : 0, DType::kFloat),
                                     steps, backwards, iterate);
  Values results = {op.Wants(0) ? loop.stacks[0] : Value()};
  for (const Value last : loop.last)
    results.push_back(lengths ? op.Of(kSelect, op.Of(IntegerKind::kGreater, lengths, 0), last, 0.0F)
                              : last);
  return results;
}

Values Recur(Op& op, const CellKind& kind) {
  op.AssumeRank(kSequence, 3);
  Need(op.Int("layout", 0) == 0, Code::kAttribute, "its batch comes first");
  const std::string_view direction = op.Text("direction", "forward");
  const int count = direction == "bidirectional" ? 2 : 1;
  Need(count == 2 || direction == "forward" || direction == "reverse", kMalformed);
  Need(op.In(kSequence)->rank() == 3 && op.In(kInputWeights)->dim(0) == count, kMalformed);
  std::vector<Values> by_output(1 + kind.states);
  for (int i = 0; i < count; ++i) {
    const Values own = RunDirection(Cell(op, i, kind.gates, kind.activations), kind,
                                    i == 1 || direction == "reverse");
    for (size_t output = 0; output < own.size(); ++output) by_output[output].push_back(own[output]);
  }
  Values results;
  for (const Values& parts : by_output) {
    const int axis = results.empty() ? 1 : 0;
    results.push_back(!parts[0]    ? Value()
                      : count == 1 ? op.ExpandDims(parts[0], axis)
                                   : op.g.Add(schema::Pack{axis}, parts));
  }
  return results;
}

}  // namespace

Values RNN(Op& op) { return Recur(op, {1, 1, {kTanh}, PlainStep}); }
Values GRU(Op& op) { return Recur(op, {3, 1, {kSigmoid, kTanh}, GatedStep}); }
Values LSTM(Op& op) { return Recur(op, {4, 2, {kSigmoid, kTanh, kTanh}, LstmStep}); }

}  // namespace zentf::onnx
