// RNN, GRU and LSTM: one product for the inputs of all steps, and then the engine's recurrence.
#include "onnxruntime_plugin/lowering/op.h"

namespace zentf::onnx {
namespace {

using enum Opcode;

// x is [steps, batch, features]. All but it and the lengths have the directions first.
enum RecurrentInput : uint8_t {
  kSequence,
  kInputWeights,
  kStateWeights,
  kBiases,
  kLengths,
  kFirstState
};

// Whether every direction has just those activations. A node that names none has the usual ones.
bool HasActivations(Op& op, std::initializer_list<std::string_view> wanted, bool are_usual = true) {
  const auto* names = op.Find<std::vector<std::string>>("activations");
  if (names == nullptr) return are_usual;
  for (size_t i = 0; i < names->size(); ++i) {
    if ((*names)[i] != wanted.begin()[i % wanted.size()]) return false;
  }
  return true;
}

void NeedActivations(Op& op, std::initializer_list<std::string_view> usual) {
  Need(HasActivations(op, usual), Code::kAttribute, "it has unusual activations");
}

struct Biases {
  Value of_sums;       // [directions * gates * units]
  Value of_candidate;  // [directions, units]
};

// The file has one for the input and one for the state. They are added, but for the one that a GRU
// may multiply by its reset gate.
Biases BiasesOf(Op& op, Cell cell, int64_t directions, int64_t units) {
  const int64_t width = cell.gates() * units;
  const Value zeros = op.g.BroadcastTo(op.g.Scalar(0), {directions, units});
  if (!op.Has(kBiases)) return {{}, zeros};
  const Value both = op.Floats(kBiases);
  Need(both->shape == Shape{directions, 2 * width}, kMalformed);
  Value of_state = op.Slice(both, 1, width, width), of_candidate = zeros;
  if (cell.kind == Cell::Kind::kGruResetAfter) {
    of_candidate = op.Slice(of_state, 1, 2 * units, units);
    of_state = op.Concat({op.Slice(of_state, 1, 0, 2 * units), zeros}, 1);
  }
  return {op.Reshape(op.Of(kAdd, op.Slice(both, 1, 0, width), of_state), {directions * width}),
          of_candidate};
}

Values Recur(Op& op, Cell cell) {
  op.NeedEnabled(Feature::kLoop);
  op.AssumeRank(kSequence, 3);
  Need(op.Int("layout", 0) == 0, Code::kAttribute, "its batch comes first");
  const std::string_view direction = op.Text("direction", "forward");
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int64_t units = op.Int("hidden_size", 0), width = cell.gates() * units;
  const Value x = op.Floats(kSequence), of_input = op.Packable(kInputWeights);
  Need((directions == 2 || direction == "forward" || direction == "reverse") && units >= 1 &&
           x->rank() == 3 && of_input->shape == Shape{directions, width, of_input->dim(2)} &&
           op.In(kStateWeights)->shape == Shape{directions, width, units},
       kMalformed);

  const Biases biases = BiasesOf(op, cell, directions, units);
  Value sums = op.g.Add(schema::MatMul{.transpose_b = true, .epilogue = {}},
                        {x, op.Reshape(of_input, {directions * width, of_input->dim(2)})});
  if (biases.of_sums) sums = op.Of(kAdd, sums, biases.of_sums);
  const Value lengths = op.Has(kLengths) ? op.Indices(kLengths)
                                         : op.g.BroadcastTo(op.g.Integer(x->dim(0)), {x->dim(1)});
  Need(lengths->rank() == 1, kMalformed);
  Values inputs = {sums, op.Floats(kStateWeights), biases.of_candidate, lengths};
  for (int state = kFirstState; state < kFirstState + cell.states(); ++state) {
    inputs.push_back(op.Has(state)
                         ? op.Floats(state)
                         : op.g.BroadcastTo(op.g.Scalar(0), {directions, x->dim(1), units}));
  }
  ir::Node& layer =
      *op.g.Add(schema::Recurrent{cell, direction == "reverse"}, inputs, 1 + cell.states()).node;

  // In ONNX Runtime, the last states of an empty text are zeros.
  Values results = {layer.output(0)};
  for (int state = 1; state <= cell.states(); ++state) {
    const Value last = layer.output(state);
    results.push_back(
        op.Has(kLengths)
            ? op.Of(kSelect, op.Of(IntegerKind::kGreater, op.ExpandDims(lengths, 1), 0), last, 0.0F)
            : last);
  }
  return results;
}

Values RNN(Op& op) {
  if (HasActivations(op, {"Relu"}, false)) return Recur(op, {Cell::Kind::kRelu});
  NeedActivations(op, {"Tanh"});
  return Recur(op, {Cell::Kind::kTanh});
}

Values GRU(Op& op) {
  NeedActivations(op, {"Sigmoid", "Tanh"});
  return Recur(op,
               {op.Flag("linear_before_reset") ? Cell::Kind::kGruResetAfter : Cell::Kind::kGru});
}

Values LSTM(Op& op) {
  NeedActivations(op, {"Sigmoid", "Tanh", "Tanh"});
  Need(!op.Flag("input_forget"), Code::kAttribute, "it couples its input and forget gates");
  return Recur(op, {Cell::Kind::kLstm});
}

constexpr TableRow kRecurrentOps[] = {{"GRU", GRU}, {"LSTM", LSTM}, {"RNN", RNN}};

}  // namespace

Table RecurrentOps() { return kRecurrentOps; }

}  // namespace zentf::onnx
