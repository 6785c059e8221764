// The arithmetic of a recurrent cell after its products, in one pass; see base/cell.h.
#include "engine/base/cell.h"
#include "engine/microkernels/families.h"
#include "engine/simd/math.h"

namespace zentf::ZENTF_ISA {
namespace {

using enum Cell::Kind;

// A vector of one gate's sums, from the product with the input and from that with the state.
ZENTF_INLINE Vec GateSum(const CellRow& row, int gate, int64_t i, auto lanes) {
  return Load(row.x + gate * row.units + i, lanes) + Load(row.s + gate * row.units + i, lanes);
}

ZENTF_INLINE void StoreState(const CellRow& row, int64_t i, Vec h, auto lanes) {
  Store(row.h + i, h, lanes);
  Store(row.out + i, h, lanes);
}

template <Cell::Kind kKind>
void Plain(const CellRow& row) {
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec sum = GateSum(row, 0, i, lanes);
    StoreState(row, i, kKind == kTanh ? Tanh(sum) : Max(Vec{}, sum), lanes);
  });
}

// An LSTM's h waits for c, and c for three gates. Two loops keep each chain short enough for the
// CPU to overlap several vectors.
void Lstm(const CellRow& row) {
  enum { kInput, kOutput, kForget, kCandidate };
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec kept = Load(row.c + i, lanes) / SigmoidDivisor(GateSum(row, kForget, i, lanes));
    const Vec added =
        Tanh(GateSum(row, kCandidate, i, lanes)) / SigmoidDivisor(GateSum(row, kInput, i, lanes));
    Store(row.c + i, kept + added, lanes);
  });
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec h = Tanh(Load(row.c + i, lanes)) / SigmoidDivisor(GateSum(row, kOutput, i, lanes));
    StoreState(row, i, h, lanes);
  });
}

enum GruGate { kUpdateGate, kResetGate, kCandidateGate };

template <Cell::Kind kKind>
void Gru(const CellRow& row) {
  const int64_t of_candidate = kCandidateGate * row.units;
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    Vec recalled = Load(row.s + of_candidate + i, lanes);
    if constexpr (kKind == kGruResetAfter) {
      recalled = (recalled + Load(row.bias + i, lanes)) /
                 SigmoidDivisor(GateSum(row, kResetGate, i, lanes));
    }
    const Vec candidate = Tanh(Load(row.x + of_candidate + i, lanes) + recalled);
    const Vec update = Sigmoid(GateSum(row, kUpdateGate, i, lanes));
    StoreState(row, i, (1 - update) * candidate + update * Load(row.h + i, lanes), lanes);
  });
}

void Reset(const CellRow& row) {
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec divisor = SigmoidDivisor(GateSum(row, kResetGate, i, lanes));
    Store(row.out + i, Load(row.h + i, lanes) / divisor, lanes);
  });
}

}  // namespace

constinit const CellKernels kCells = {
    .update = {Plain<kTanh>, Plain<kRelu>, Lstm, Gru<kGru>, Gru<kGruResetAfter>},
    .reset = Reset,
};

}  // namespace zentf::ZENTF_ISA
