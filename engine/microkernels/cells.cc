// The arithmetic of a recurrent cell after its products, in one pass; see base/cell.h.
#include "engine/base/cell.h"
#include "engine/microkernels/families.h"
#include "engine/simd/math.h"

namespace zentf::ZENTF_ISA {
namespace {

using enum Cell::Kind;

// An LSTM's h waits for c, and c for three gates. Two loops keep each chain short enough for the
// CPU to overlap several vectors.
void Lstm(const CellRow& row) {
  const auto sum = [&](int gate, int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    return Load(row.x + gate * row.units + i, lanes) + Load(row.s + gate * row.units + i, lanes);
  };
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec kept = Load(row.c + i, lanes) / SigmoidDivisor(sum(2, i, lanes));
    Store(row.c + i, kept + Tanh(sum(3, i, lanes)) / SigmoidDivisor(sum(0, i, lanes)), lanes);
  });
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec h = Tanh(Load(row.c + i, lanes)) / SigmoidDivisor(sum(1, i, lanes));
    Store(row.h + i, h, lanes);
    Store(row.out + i, h, lanes);
  });
}

template <Cell::Kind kKind>
void Update(const CellRow& row) {
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const auto x = [&](int gate)
                       ZENTF_INLINE_LAMBDA { return Load(row.x + gate * row.units + i, lanes); };
    const auto s = [&](int gate)
                       ZENTF_INLINE_LAMBDA { return Load(row.s + gate * row.units + i, lanes); };
    Vec h;
    if constexpr (kKind == kTanh) {
      h = Tanh(x(0) + s(0));
    } else if constexpr (kKind == kRelu) {
      h = Max(Vec{}, x(0) + s(0));
    } else {
      Vec recalled = s(2);
      if (kKind == kGruResetAfter)
        recalled = (recalled + Load(row.bias + i, lanes)) / SigmoidDivisor(x(1) + s(1));
      const Vec update = Sigmoid(x(0) + s(0));
      h = (1 - update) * Tanh(x(2) + recalled) + update * Load(row.h + i, lanes);
    }
    Store(row.h + i, h, lanes);
    Store(row.out + i, h, lanes);
  });
}

void Reset(const CellRow& row) {
  ForEachVector(row.units, [&](int64_t i, auto lanes) ZENTF_INLINE_LAMBDA {
    const Vec sum = Load(row.x + row.units + i, lanes) + Load(row.s + row.units + i, lanes);
    Store(row.out + i, Load(row.h + i, lanes) / SigmoidDivisor(sum), lanes);
  });
}

}  // namespace

constinit const CellKernels kCells = {
    .update = {Update<kTanh>, Update<kRelu>, Lstm, Update<kGru>, Update<kGruResetAfter>},
    .reset = Reset,
};

}  // namespace zentf::ZENTF_ISA
