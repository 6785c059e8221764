#include <cmath>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

constexpr Cell::Kind kCellKinds[] = {Cell::Kind::kTanh, Cell::Kind::kRelu, Cell::Kind::kLstm,
                                     Cell::Kind::kGru, Cell::Kind::kGruResetAfter};

struct RecurrentLayer {
  // A row of the weights sums to about a half at most, so errors do not grow from step to step.
  RecurrentLayer(Cell::Kind kind, int64_t steps, int64_t batch, int64_t directions, int64_t units)
      : op{{kind}, Coin()},
        units(units),
        width(op.cell.gates() * units),
        x(Uniform({steps, batch, directions * width}, -3, 3)),
        weights(Weight(Uniform({directions, width, units}, -1.0 / units, 1.0 / units))),
        bias(Uniform({directions, units})),
        lengths(Integers({batch}, Coin() ? 0 : steps, steps)
                    .As(Coin() ? DType::kInt32 : DType::kInt64)) {
    for (int state = 0; state < op.cell.states(); ++state)
      first.push_back(Uniform({directions, batch, units}));
  }

  std::vector<Array> Inputs() const {
    std::vector<Array> inputs = {x, weights, bias, lengths};
    inputs.insert(inputs.end(), first.begin(), first.end());
    return inputs;
  }

  // Of one row. `c` matters only to an LSTM.
  void Step(int64_t direction, const Number* sums, Number* h, Number* c) const {
    const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
    const std::vector<Number> before(h, h + units);
    const auto product = [&](int gate, int64_t unit, const std::vector<Number>& state) {
      double sum = 0;
      for (int64_t k = 0; k < units; ++k)
        sum +=
            state[k].value * weights[(direction * width + gate * units + unit) * units + k].value;
      return sum;
    };
    const auto gate = [&](int which, int64_t unit) {
      return sums[which * units + unit].value + product(which, unit, before);
    };
    std::vector<Number> reset = before;
    for (int64_t i = 0; op.cell.kind == Cell::Kind::kGru && i < units; ++i)
      reset[i] = before[i].value * sigmoid(gate(1, i));
    for (int64_t i = 0; i < units; ++i) {
      if (op.cell.gates() == 1) {
        h[i] =
            op.cell.kind == Cell::Kind::kTanh ? std::tanh(gate(0, i)) : std::max(gate(0, i), 0.0);
      } else if (op.cell.kind == Cell::Kind::kLstm) {
        c[i] = sigmoid(gate(2, i)) * c[i].value + sigmoid(gate(0, i)) * std::tanh(gate(3, i));
        h[i] = sigmoid(gate(1, i)) * std::tanh(c[i].value);
      } else {
        double recalled = product(2, i, reset);
        if (op.cell.kind == Cell::Kind::kGruResetAfter)
          recalled = sigmoid(gate(1, i)) * (recalled + bias[direction * units + i].value);
        const double update = sigmoid(gate(0, i));
        h[i] = (1 - update) * std::tanh(sums[2 * units + i].value + recalled) +
               update * before[i].value;
      }
    }
  }

  std::vector<Array> Expected() const {
    const int64_t steps = x.shape[0], batch = x.shape[1], directions = weights.shape[0];
    std::vector<Array> results = {Array({steps, directions, batch, units})};
    results.insert(results.end(), first.begin(), first.end());
    for (int64_t direction = 0; direction < directions; ++direction) {
      for (int64_t row = 0; row < batch; ++row) {
        const int64_t state = (direction * batch + row) * units;
        const auto length = static_cast<int64_t>(lengths[row].value);
        for (int64_t done = 0; done < length; ++done) {
          const int64_t step = op.reversed != (direction == 1) ? length - 1 - done : done;
          Step(direction, &x[((step * batch + row) * directions + direction) * width],
               &results[1][state], &results.back()[state]);
          for (size_t i = 1; i < results.size(); ++i) {
            for (int64_t unit = 0; unit < units; ++unit)
              results[i][state + unit].error = 32 * kRoundoff;
          }
          std::copy_n(&results[1][state], units,
                      &results[0][step * directions * batch * units + state]);
        }
      }
    }
    return results;
  }

  schema::Recurrent op;
  int64_t units;
  int64_t width;
  Array x;
  Array weights;
  Array bias;
  Array lengths;
  std::vector<Array> first;
};

void CheckRecurrent(const RecurrentLayer& layer) {
  Check(layer.op, layer.Inputs(), layer.Expected());
}

TEST(Recurrent, EveryTailOfUnits) {
  for (const Cell::Kind kind : kCellKinds) {
    for (int64_t units = 1; units <= 18; ++units)
      CheckRecurrent({kind, Between(1, 3), Between(1, 7), Between(1, 2), units});
  }
}

TEST(Recurrent, ThreadsShareTheRowsOrElseEachStep) {
  for (const Cell::Kind kind : {Cell::Kind::kLstm, Cell::Kind::kGru}) {
    CheckRecurrent({kind, 2, 101, Between(1, 2), 21});
    CheckRecurrent({kind, 2, 1, 1, 370});
  }
  const RecurrentLayer layer(Cell::Kind::kGruResetAfter, 16, 32, 2, 40);
  CheckOnManyCores(layer.op, layer.Inputs(), layer.Expected(), 8);
}

TEST(Recurrent, NoStepsOrNoRows) {
  CheckRecurrent({Cell::Kind::kLstm, 0, 2, 2, 3});
  CheckRecurrent({Cell::Kind::kGru, 2, 0, 1, 3});
}

TEST(Recurrent, RejectsWhatDoesNotFit) {
  const RecurrentLayer layer(Cell::Kind::kLstm, 2, 3, 1, 4);
  const auto check = [&](size_t input, const Array& wrong, const std::string& cause) {
    std::vector<Array> inputs = layer.Inputs();
    inputs[input] = wrong;
    CheckRejects(layer.op, inputs, {cause});
  };
  check(0, Array({2, 3, 15}), "do not fit");
  check(2, Array({4}), "do not fit");
  check(3, Array({2}).As(DType::kInt32), "3 lengths");
  check(3, Array({3}, 3).As(DType::kInt32), "not in [0, 2]");
  check(5, Array({1, 2, 4}), "first state");
}

}  // namespace
}  // namespace zentf::test
