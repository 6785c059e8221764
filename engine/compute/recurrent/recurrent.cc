#include "engine/compute/recurrent/recurrent.h"

#include <algorithm>
#include <optional>

#include "engine/base/cpu.h"
#include "engine/compute/products/matmul.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::CellRow;
using microkernels::kFewRows;

// Their sums then stay in L2 beside a panel of the weights.
constexpr int64_t kMostRowsOfTask = 48;

// For a vector of a gate, which takes an exponential and a division.
constexpr double kCyclesPerGateVector = 16;

bool HasTwoProducts(Cell cell) { return cell.kind == Cell::Kind::kGru; }

// The same product at every step.
class StepProduct {
 public:
  StepProduct(const Context& context, const Gemm& gemm)
      : context_(context), gemm_(gemm), is_shared_(NeedsPlanning(context, {&gemm_, 1})) {
    // A task's rows depend on the number of threads, and the order of PanelCalls' sums on the rows.
    if (!is_shared_ && !context.deterministic() && PanelCalls::Suit(gemm)) calls_.emplace(gemm);
  }

  void Run() {
    if (calls_) return calls_->Run();
    is_shared_ ? Multiply(context_, gemm_) : MultiplyHere(context_, gemm_);
  }

 private:
  const Context& context_;
  const Gemm gemm_;
  const bool is_shared_;
  std::optional<PanelCalls> calls_;
};

void RunRows(const Context& context, const Recurrence& layer,
             std::span<const PackedMatrix> all_weights, int64_t direction, Range rows) {
  const microkernels::CellKernels& kernels = microkernels::ActiveKernels().cells;
  const int64_t units = layer.units, width = layer.cell.gates() * units;
  const int64_t first_state = (direction * layer.batch + rows.begin) * units;
  const bool has_two = HasTwoProducts(layer.cell), backwards = layer.reversed == (direction == 0);
  const PackedMatrix* const weights = &all_weights[has_two ? 2 * direction : direction];
  const Scratch sums(rows.size() * width, context.workspace());
  const Scratch reset(has_two ? rows.size() * units : 0, context.workspace());
  const auto product = [&](const float* a, const PackedMatrix& b, int64_t column) {
    return Gemm{
        .a = {a, rows.size(), units, units}, .b = &b, .c = sums.data() + column, .c_stride = width};
  };
  StepProduct of_state(context, product(layer.h + first_state, weights[0], 0));
  std::optional<StepProduct> of_reset;
  if (has_two) of_reset.emplace(context, product(reset.data(), weights[1], 2 * units));

  const int64_t longest = std::ranges::max(layer.lengths.subspan(rows.begin, rows.size()));
  for (int64_t done = 0; done < layer.steps; ++done) {
    context.StopIfCancelled();
    const int64_t step = backwards ? layer.steps - 1 - done : done;
    const auto row_at = [&](int64_t i, float* out) {
      return CellRow{
          .units = units,
          .x = layer.x +
               ((step * layer.batch + rows.begin + i) * layer.directions + direction) * width,
          .s = sums.data() + i * width,
          .bias = layer.bias + direction * units,
          .h = layer.h + first_state + i * units,
          .c = layer.c != nullptr ? layer.c + first_state + i * units : nullptr,
          .out = out + i * units};
    };
    if (step < longest) of_state.Run();
    if (step < longest && of_reset) {
      for (int64_t i = 0; i < rows.size(); ++i) kernels.reset(row_at(i, reset.data()));
      of_reset->Run();
    }
    float* const out = layer.out + step * layer.directions * layer.batch * units + first_state;
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (step < layer.lengths[rows.begin + i]) {
        kernels.update[static_cast<int>(layer.cell.kind)](row_at(i, out));
      } else {
        std::fill_n(out + i * units, units, 0.0F);
      }
    }
  }
}

}  // namespace

int64_t PackedPartsOf(const Recurrence& layer) {
  return layer.directions * (HasTwoProducts(layer.cell) ? 2 : 1);
}

std::vector<PackedMatrix> PackRecurrent(const Context& context, const Recurrence& layer,
                                        const float* weights) {
  const int64_t units = layer.units, width = layer.cell.gates() * units;
  const int64_t early = HasTwoProducts(layer.cell) ? 2 * units : width;
  std::vector<PackedMatrix> packed;
  for (int64_t direction = 0; direction < layer.directions; ++direction) {
    const Matrix own =
        Matrix{weights + direction * width * units, width, units, units}.Transposed();
    packed.push_back(Pack(context, own.Block({0, units}, {0, early})));
    if (early < width) packed.push_back(Pack(context, own.Block({0, units}, {early, width})));
  }
  return packed;
}

void Recur(const Context& context, const Recurrence& layer, std::span<const PackedMatrix> weights) {
  const int64_t width = layer.cell.gates() * layer.units;
  const auto cycles_for = [&](int64_t rows) {
    const auto vectors =
        static_cast<double>(rows * CeilDiv(width, microkernels::ActiveKernels().lanes));
    return static_cast<double>(layer.steps) *
           (ProductCycles(rows, layer.units, width) + kCyclesPerGateVector * vectors);
  };
  const double cycles = static_cast<double>(layer.directions) * cycles_for(layer.batch);
  const Team team = context.TeamFor(cycles);
  const int threads = team.ThreadsFor(cycles);
  // With fewer rows than kFewRows, a task would only wait for weights that its L2 cannot hold.
  const bool shares_steps = !context.deterministic() && weights[0].bytes() > GetCpu().l2_bytes &&
                            layer.directions * CeilDiv(layer.batch, kFewRows) < threads;
  if (shares_steps) {
    for (int64_t direction = 0; direction < layer.directions; ++direction)
      RunRows(context, layer, weights, direction, {0, layer.batch});
    return;
  }
  const int64_t parts = std::min(layer.batch, RoundUp(CeilDiv(layer.batch, kMostRowsOfTask),
                                                      CeilDiv(threads, layer.directions)));
  context.Run(team.Spread(layer.directions * parts, cycles_for(CeilDiv(layer.batch, parts))),
              [&](const Context& context, int64_t task) {
                RunRows(context, layer, weights, task / parts,
                        EvenShare(layer.batch, parts, task % parts));
              });
}

}  // namespace zentf::compute
