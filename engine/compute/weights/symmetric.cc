#include "engine/compute/weights/symmetric.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "engine/microkernels/symmetric.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

// A row of shorts is scaled in blocks of at most this depth. Four times the depth costs a bit: with
// 1,024, GPT-2's KL divergence nearly doubles.
constexpr int64_t kMostShortsInSum = 384;

// A column that has so large a share of vanishing weights may depend only on features that are
// small beside the others, and no scale for a whole row of inputs would keep those.
constexpr double kMostVanishingShare = 1.0 / 16;

// The loops over columns have this fixed length, so that the compiler vectorises them. It divides
// the lanes of every vector.
constexpr int kQuad = 4;
using Quad = std::array<float, kQuad>;

float Nearest(float value) { return value + 0x1.8p23F - 0x1.8p23F; }

// Neighbouring pixels are alike, so what matters of the errors of one channel's taps is mostly
// their sum. Some taps are therefore rounded the other way, those nearest to a tie first, until
// that sum is at most a half: 0.4, 0.3 and 0.2 become 1, 0 and 0.
void RoundTaps(float* taps, int64_t count, int64_t stride) {
  float excess = 0;
  for (int64_t t = 0; t < count; ++t) excess += Nearest(taps[t * stride]) - taps[t * stride];
  const float way = excess > 0 ? 1 : -1;
  for (int64_t flips = 0; flips < count && excess * way > 0.5F; ++flips) {
    excess -= way;
    float* worst = taps;
    float most = 0;
    for (float* tap = taps; tap != taps + count * stride; tap += stride) {
      const float error = (Nearest(*tap) - *tap) * way;
      worst = error > most ? tap : worst;
      most = std::max(most, error);
    }
    if (most > 0) *worst = Nearest(*worst) - way;
  }
  for (int64_t t = 0; t < count; ++t) taps[t * stride] = Nearest(taps[t * stride]);
}

// Calls visit(k, row) with each row of the matrix, as floats that are padded to whole vectors.
void ForEachRow(const Matrix& matrix, FunctionRef<void(int64_t, std::span<const float>)> visit) {
  constexpr int64_t kAtOnce = 16;  // A transposed matrix is copied in square blocks.
  const int64_t padded = RoundUp(matrix.columns, ActiveKernels().lanes);
  std::vector<float> rows(kAtOnce * padded);
  for (int64_t first = 0; first < matrix.rows; first += kAtOnce) {
    const Range some = {first, std::min(matrix.rows, first + kAtOnce)};
    CopyPadded(matrix.Block(some, {0, matrix.columns}), rows.data(), padded);
    for (int64_t i = 0; i < some.size(); ++i)
      visit(first + i, std::span(rows).subspan(i * padded, padded));
  }
}

float WeightedSize(std::span<const float> row, const std::vector<float>& weights) {
  Quad sums = {};
  for (size_t at = 0; at < row.size(); at += kQuad) {
    for (int i = 0; i < kQuad; ++i) sums[i] += std::abs(row[at + i]) * weights[at + i];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

// The size of each channel's weights, the largest being 1. The columns are evened out first, so
// that one with huge weights does not speak for all.
std::vector<float> ChannelSizes(const SymmetricSource& source) {
  constexpr float kLeastSize = 1e-20F;  // Its inverse must not overflow a weight.
  const size_t padded = RoundUp(source.weights.columns, ActiveKernels().lanes);
  const std::vector<float> ones(padded, 1);
  std::vector<float> of_columns(padded);
  ForEachRow(source.weights, [&](int64_t /*k*/, std::span<const float> row) {
    const float inverse = 1 / std::max(WeightedSize(row, ones), kLeastSize);
    for (size_t at = 0; at < padded; at += kQuad) {
      Quad sums;
      for (int i = 0; i < kQuad; ++i)
        sums[i] = of_columns[at + i] + std::abs(row[at + i]) * inverse;
      std::ranges::copy(sums, &of_columns[at]);
    }
  });
  for (float& size : of_columns) size = 1 / std::max(size, kLeastSize);
  std::vector<float> sizes(source.channels);
  ForEachRow(source.weights, [&](int64_t k, std::span<const float> row) {
    sizes[k % source.channels] += WeightedSize(row, of_columns);
  });
  const float largest = std::ranges::max(sizes);
  for (float& size : sizes) size = size == 0 ? 0 : std::max(size / largest, kLeastSize);
  return sizes;
}

// A few columns of a panel, on their way from floats to integers.
class QuadOfColumns {
 public:
  QuadOfColumns(const SymmetricSource& source, float* values, int64_t stride)
      : source_(source), values_(values), stride_(stride) {}

  void MultiplyRows(const std::vector<float>& factors) {
    Update([&](int64_t k, int /*i*/, float value) { return value * factors[k]; });
  }

  // These two turn the values into whole numbers, and give their scales.
  Quad RoundToBytes() {
    const Quad magnitudes = Magnitudes();
    const Quad pairs = ActiveKernels().symmetric.adds_pairs ? LargestPairs() : Quad();
    Quad scales;
    for (int i = 0; i < kQuad; ++i) {
      // Rounding may add up to 1 to each of a pair.
      scales[i] =
          std::max(magnitudes[i] / INT8_MAX, pairs[i] / (microkernels::kMostPairOfWeights - 2));
    }
    if (source_.weights.rows == source_.channels) return RoundBy(scales);
    DivideBy(scales);
    for (int64_t channel = 0; channel < source_.channels; ++channel) {
      for (int i = 0; i < kQuad; ++i)
        RoundTaps(values_ + channel * stride_ + i, source_.weights.rows / source_.channels,
                  source_.channels * stride_);
    }
    return scales;
  }

  Quad RoundToShorts() {
    const int64_t depth = source_.runs_are_sums ? source_.run : source_.weights.rows;
    const Quad magnitudes = Magnitudes();
    std::array<double, kQuad> squares = {}, most = {};
    for (int64_t first = 0; first < source_.weights.rows; first += depth, squares = {}) {
      ForEachIn({first, std::min(source_.weights.rows, first + depth)},
                [&](int64_t /*k*/, int i, double value) { squares[i] += value * value; });
      for (int i = 0; i < kQuad; ++i) most[i] = std::max(most[i], squares[i]);
    }
    Quad scales;
    for (int i = 0; i < kQuad; ++i) {
      scales[i] =
          std::max(magnitudes[i] / (INT16_MAX - 1),
                   static_cast<float>(std::sqrt(most[i]) / microkernels::MostNormOfShorts(depth)));
    }
    return RoundBy(scales);
  }

  Quad RoundBy(const Quad& scales) {
    DivideBy(scales);
    Update([](int64_t /*k*/, int /*i*/, float value) { return Nearest(value); });
    return scales;
  }

  // NaN if a value is not finite.
  Quad Magnitudes() const {
    Quad most = {}, poison = {};
    ForEach([&](int64_t /*k*/, int i, float value) {
      most[i] = std::max(most[i], std::abs(value));
      poison[i] += value * 0;
    });
    for (int i = 0; i < kQuad; ++i) most[i] += poison[i];
    return most;
  }

  bool FitBytes() const {
    bool fit = true;
    ForEach([&](int64_t /*k*/, int /*i*/, float value) {
      fit &= value >= INT8_MIN && value <= INT8_MAX;
    });
    return fit;
  }

  // Of the sums of two weights that share half of a word.
  Quad LargestPairs() const {
    Quad most = {};
    for (int64_t first = 0; first < source_.weights.rows; first += source_.run) {
      for (int64_t k = first; k + 1 < std::min(source_.weights.rows, first + source_.run); k += 2) {
        const float* pair = values_ + k * stride_;
        for (int i = 0; i < kQuad; ++i)
          most[i] = std::max(most[i], std::abs(pair[i] + pair[stride_ + i]));
      }
    }
    return most;
  }

  // Only the rows that have a factor count.
  bool AnyIsSparse(const std::vector<float>& factors) const {
    Quad vanishing = {};
    ForEach([&](int64_t k, int i, float value) {
      vanishing[i] += factors[k] != 0 && value == 0 ? 1.0F : 0.0F;
    });
    const auto live = static_cast<double>(std::ssize(factors) - std::ranges::count(factors, 0.0F));
    return std::ranges::any_of(vanishing, [&](float count) {
      return count > 1 && count > kMostVanishingShare * live && count < live;
    });
  }

  template <typename Integer>
  void WriteWords(int64_t run_words, uint32_t* words) const {
    constexpr int kBits = 8 * sizeof(Integer), kPerWord = 32 / kBits;
    for (int64_t first = 0; first < source_.weights.rows; first += source_.run) {
      ForEachIn({first, std::min(source_.weights.rows, first + source_.run)},
                [&](int64_t k, int i, float value) {
                  const auto bits = static_cast<uint32_t>(static_cast<int32_t>(value));
                  words[(k - first) / kPerWord * stride_ + i] |= (bits & ((1U << kBits) - 1))
                                                                 << (k - first) % kPerWord * kBits;
                });
      words += run_words * stride_;
    }
  }

  void WriteCorrections(const std::vector<float>& zero_points, float* to) const {
    std::array<int32_t, kQuad> sums = {};
    ForEach([&](int64_t k, int i, float value) {
      sums[i] -= static_cast<int32_t>(value * zero_points[k]);
    });
    std::memcpy(to, sums.data(), sizeof(sums));
  }

 private:
  // A column whose scale is too small for a float becomes zeros.
  void DivideBy(const Quad& scales) {
    Quad inverses;
    for (int i = 0; i < kQuad; ++i) inverses[i] = std::isnormal(scales[i]) ? 1 / scales[i] : 0;
    Update([&](int64_t /*k*/, int i, float value) { return value * inverses[i]; });
  }

  void ForEachIn(Range rows, const auto& visit) const {
    for (int64_t k = rows.begin; k < rows.end; ++k) {
      Quad row;
      std::copy_n(values_ + k * stride_, kQuad, row.begin());
      for (int i = 0; i < kQuad; ++i) visit(k, i, row[i]);
    }
  }
  void ForEach(const auto& visit) const { ForEachIn({0, source_.weights.rows}, visit); }

  void Update(const auto& change) {
    for (int64_t k = 0; k < source_.weights.rows; ++k) {
      Quad row;
      for (int i = 0; i < kQuad; ++i) row[i] = change(k, i, values_[k * stride_ + i]);
      std::ranges::copy(row, values_ + k * stride_);
    }
  }

  const SymmetricSource& source_;
  float* const values_;
  const int64_t stride_;
};

// A value for each row of the weights, from that of its channel.
std::vector<float> ForRows(const SymmetricSource& source, const auto& of_channel) {
  std::vector<float> values(source.weights.rows);
  for (int64_t k = 0; k < source.weights.rows; ++k) values[k] = of_channel(k % source.channels);
  return values;
}

// `round` turns the columns from that one on into whole numbers. It gives their scales, or nothing.
using Rounder = FunctionRef<std::optional<Quad>(QuadOfColumns&, int64_t column)>;

std::optional<PackedMatrix> PackRounded(const Context& context, const SymmetricSource& source,
                                        WeightFormat format, std::span<const float> balance,
                                        Rounder round) {
  const Matrix& weights = source.weights;
  const int64_t per_word = ValuesPerWord(format);
  const int64_t run_words = CeilDiv(source.run, per_word);
  const int64_t word_rows =
      weights.rows / source.run * run_words + CeilDiv(weights.rows % source.run, per_word);
  const int64_t width = SymmetricPanelWidth(weights.columns);
  PackedMatrix packed = {{.depth = weights.rows,
                          .columns = weights.columns,
                          .panel_width = width,
                          .format = format,
                          .layout = {.word_rows = word_rows, .group_rows = run_words},
                          .row_stride = width,
                          .panel_stride = word_rows * width},
                         nullptr};
  packed.owner = AllocateWeights(packed.word_bytes() + packed.scale_bytes());
  auto* const words = static_cast<float*>(packed.owner.get());
  float* const scales = words + packed.panels() * packed.panel_stride;
  packed.layout.words = words;
  packed.layout.scales = scales;
  std::memset(scales, 0, packed.scale_bytes());
  std::ranges::copy(balance, scales + 2 * packed.padded_columns());

  const std::vector<float> zero_points = ForRows(source, [&](int64_t channel) {
    return source.input != nullptr ? source.input->At(kLevelZeroPoint, channel) : 1;
  });
  std::atomic<bool> representable = true;
  const auto pack_panel = [&](int64_t panel) {
    const Range columns = packed.ColumnsOf({panel, panel + 1});
    const Scratch floats(weights.rows * width);
    CopyPadded(weights.Block({0, weights.rows}, columns), floats.data(), width);
    auto* own_words = reinterpret_cast<uint32_t*>(words + panel * packed.panel_stride);
    std::fill_n(own_words, packed.panel_stride, 0);
    for (int64_t i = 0; i < columns.size(); i += kQuad) {
      QuadOfColumns quad(source, floats.data() + i, width);
      const std::optional<Quad> own = round(quad, columns.begin + i);
      if (!own || !std::ranges::all_of(*own, [](float scale) { return std::isfinite(scale); }))
        return false;
      std::ranges::copy(*own, scales + columns.begin + i);
      if (format == WeightFormat::kSymmetric16) {
        quad.WriteWords<int16_t>(run_words, own_words + i);
      } else {
        quad.WriteWords<int8_t>(run_words, own_words + i);
        quad.WriteCorrections(zero_points, scales + packed.padded_columns() + columns.begin + i);
      }
    }
    return true;
  };
  const auto cycles = static_cast<double>(6 * weights.rows * width);
  context.ParallelRanges(packed.panels(), cycles, [&](Range panels) {
    for (int64_t panel = panels.begin; panel < panels.end && representable; ++panel) {
      if (!pack_panel(panel)) representable = false;
    }
  });
  return representable ? std::optional(packed) : std::nullopt;
}

}  // namespace

SymmetricSource AsDenseLayer(const Matrix& weights, WeightFormat format) {
  const int64_t depth = weights.rows;
  if (format == WeightFormat::kSymmetric8) return {weights, depth, depth};
  // Whole cache lines of shorts.
  return {weights, depth, RoundUp(CeilDiv(depth, CeilDiv(depth, kMostShortsInSum)), 32), true};
}

std::optional<PackedMatrix> PackSymmetric(const Context& context, const SymmetricSource& source,
                                          WeightFormat format) {
  if (format == WeightFormat::kSymmetric8) {
    const std::vector<float> factors = ForRows(source, [&](int64_t channel) {
      return source.input != nullptr ? source.input->At(kLevelScale, channel) : 1;
    });
    return PackRounded(context, source, format, {}, [&](QuadOfColumns& quad, int64_t /*column*/) {
      quad.MultiplyRows(factors);
      return std::optional(quad.RoundToBytes());
    });
  }
  const std::vector<float> sizes = ChannelSizes(source);
  const std::vector<float> factors = ForRows(
      source, [&](int64_t channel) { return sizes[channel] != 0 ? 1 / sizes[channel] : 0; });
  return PackRounded(context, source, format, sizes, [&](QuadOfColumns& quad, int64_t /*column*/) {
    quad.MultiplyRows(factors);
    const Quad scales = quad.RoundToShorts();
    return quad.AnyIsSparse(factors) ? std::nullopt : std::optional(scales);
  });
}

std::optional<PackedMatrix> PackOnLevels(const Context& context, const SymmetricSource& source,
                                         const Levels& levels) {
  const auto within = [](const Quad& values, float most) {
    return std::ranges::all_of(values, [&](float value) { return value <= most; });
  };
  // After a ReLU, most codes are far below the middle of their range.
  constexpr float kMostZeroPointOfSmallCodes = 32;
  const bool codes_are_small = source.input->At(kLevelZeroPoint, 0) <= kMostZeroPointOfSmallCodes;
  std::atomic<bool> may_saturate = false;
  const auto pack = [&](WeightFormat format) {
    const auto round = [&](QuadOfColumns& quad, int64_t column) -> std::optional<Quad> {
      Quad scales = {};
      for (int i = 0; i < kQuad && column + i < source.weights.columns; ++i)
        scales[i] = levels.At(kLevelScale, column + i);
      quad.RoundBy(scales);
      const bool has_large_pair = ActiveKernels().symmetric.adds_pairs &&
                                  !within(quad.LargestPairs(), microkernels::kMostPairOfWeights);
      if (has_large_pair) may_saturate = true;
      const bool fits = format == WeightFormat::kSymmetric16
                            ? within(quad.Magnitudes(), UINT8_MAX)
                            : quad.FitBytes() && (codes_are_small || !has_large_pair);
      for (float& scale : scales) scale *= source.input->At(kLevelScale, 0);
      return fits ? std::optional(scales) : std::nullopt;
    };
    return PackRounded(context, source, format, {}, round);
  };
  std::optional<PackedMatrix> bytes = pack(WeightFormat::kSymmetric8);
  if (!bytes) return pack(WeightFormat::kSymmetric16);
  bytes->may_saturate = may_saturate;
  return bytes;
}

}  // namespace zentf::compute
