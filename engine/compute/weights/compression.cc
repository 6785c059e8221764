#include "engine/compute/weights/compression.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "engine/microkernels/kernels.h"

namespace zentf::compute {
namespace {

// Each lowers the error of 4-bit groups less than the one before. A fourth gains under 1%.
constexpr int kRefits = 3;

// The loops over columns have this fixed length, so that the compiler vectorises them. It divides
// every panel's width.
constexpr int kColumns = 8;
using Columns = std::array<float, kColumns>;

void RoundToPairs(const float* panel, int64_t depth, int64_t width, uint32_t* words) {
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 0; i < width; ++i) {
      words[k / 2 * width + i] |= uint32_t{BFloat16::From(panel[k * width + i]).bits} << k % 2 * 16;
    }
  }
}

void RoundToHalves(const float* panel, int64_t depth, int64_t width, uint32_t* words) {
  const int64_t lanes = microkernels::ActiveKernels().lanes;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t first = 0; first < width; first += lanes) {
      char* halves = reinterpret_cast<char*>(words + k / 2 * width + first) + k % 2 * lanes * 2;
      for (int64_t i = 0; i < lanes; ++i) {
        const Half half = Half::From(panel[k * width + first + i]);
        std::memcpy(halves + 2 * i, &half, sizeof(half));
      }
    }
  }
}

// Infinite if all are zero.
float LeastAboveZero(const std::vector<float>& values) {
  float least = INFINITY;
  for (const float value : values) least = value > 0 ? std::min(least, value) : least;
  return least;
}

// Some columns of one group, and their evenly spaced levels.
class GroupLevels {
 public:
  // They start by spanning each column from its least value to its greatest.
  GroupLevels(const float* values, int64_t depth, int64_t stride, int bits)
      : values_(values), depth_(depth), stride_(stride), top_(static_cast<float>((1 << bits) - 1)) {
    Columns highs, poison = {};
    std::copy_n(values, kColumns, offsets_.begin());
    std::copy_n(values, kColumns, highs.begin());
    ForEach([&](int64_t /*k*/, int i, float value) {
      offsets_[i] = std::min(offsets_[i], value);
      highs[i] = std::max(highs[i], value);
      poison[i] += value * 0;
    });
    for (int i = 0; i < kColumns; ++i) scales_[i] = (highs[i] - offsets_[i]) / top_ + poison[i];
  }

  bool AreFinite() const {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    return std::ranges::all_of(scales_, is_finite) && std::ranges::all_of(offsets_, is_finite);
  }

  // By least squares, given the level to which each value now rounds.
  void Refit() {
    const Columns inverses = Inverses();
    Columns levels = {}, squares = {}, errors = {}, products = {};
    ForEach([&](int64_t /*k*/, int i, float value) {
      const auto level = static_cast<float>(LevelOf(value, i, inverses));
      const float error = value - offsets_[i] - level * scales_[i];
      levels[i] += level;
      squares[i] += level * level;
      errors[i] += error;
      products[i] += level * error;
    });
    const auto count = static_cast<float>(depth_);
    for (int i = 0; i < kColumns; ++i) {
      const float spread = count * squares[i] - levels[i] * levels[i];
      const float slope = spread > 0 ? (count * products[i] - levels[i] * errors[i]) / spread : 0;
      scales_[i] += slope;
      offsets_[i] += (errors[i] - slope * levels[i]) / count;
    }
  }

  // Before the codes are chosen, so that those make up for any rounding.
  void WriteScales(bool narrow, float* to) {
    const auto stored = [&](float value) {
      return narrow ? static_cast<float>(BFloat16::From(value)) : value;
    };
    for (int i = 0; i < kColumns; ++i) {
      const bool flat = !std::isnormal(scales_[i]);  // Then every level is 0.
      const float scale = stored(flat ? offsets_[i] : scales_[i]);
      const float shift = flat ? 1 : stored(offsets_[i] / scale);
      scales_[i] = flat ? 0 : scale;
      offsets_[i] = scale * shift;
      if (narrow) {
        const BFloat16 both[] = {BFloat16::From(scale), BFloat16::From(shift)};
        std::memcpy(to + i, both, sizeof(both));
      } else {
        to[i] = scale;
        to[stride_ + i] = shift;
      }
    }
  }

  void Encode(int bits, uint32_t* words) const {
    const Columns inverses = Inverses();
    ForEach([&](int64_t k, int i, float value) {
      words[k * bits / 32 * stride_ + i] |= static_cast<uint32_t>(LevelOf(value, i, inverses))
                                            << k * bits % 32;
    });
  }

 private:
  void ForEach(const auto& visit) const {
    for (int64_t k = 0; k < depth_; ++k) {
      Columns row;
      std::copy_n(values_ + k * stride_, kColumns, row.begin());
      for (int i = 0; i < kColumns; ++i) visit(k, i, row[i]);
    }
  }

  Columns Inverses() const {
    Columns inverses;
    for (int i = 0; i < kColumns; ++i) inverses[i] = std::isnormal(scales_[i]) ? 1 / scales_[i] : 0;
    return inverses;
  }

  int32_t LevelOf(float value, int i, const Columns& inverses) const {
    return static_cast<int32_t>(
        std::min(top_, std::max(0.0F, (value - offsets_[i]) * inverses[i] + 0.5F)));
  }

  const float* const values_;
  const int64_t depth_;
  const int64_t stride_;
  const float top_;
  Columns scales_;
  Columns offsets_;
};

}  // namespace

// 4-bit weights then cost 5 bits each. Groups of 64 raise GPT-2's perplexity by half as much again.
int64_t GroupDepth(WeightFormat format, int64_t depth) {
  return format == WeightFormat::kInt4 ? microkernels::kNibbleGroupDepth : depth;
}

// Float16 has fewer digits below 2^-14. That is harmless for a weight that is small by chance,
// since its neighbours' terms outweigh it. But a whole row is small where its feature is large, and
// a whole column where its output is small, and then those weights matter as much as any.
//
// So each weight is given a scale: the largest value of its row, times that of its column, over
// that of the matrix. If the rows and columns of a matrix of ones are scaled in any way, that is
// the weight itself. The least such scale must be one at which float16 is as exact as bfloat16.
bool FitsFloat16(const Matrix& matrix) {
  constexpr float kLeastScale = 0x1p-15F;
  if (matrix.dtype == DType::kHalf) return true;
  const Matrix stored = matrix.column_stride == 1 ? matrix : matrix.Transposed();
  const int64_t padded = RoundUp(stored.columns, microkernels::ActiveKernels().lanes);
  std::vector<float> row(padded), of_rows(stored.rows), of_columns(padded);
  for (int64_t k = 0; k < stored.rows; ++k) {
    CopyPadded(stored.Block({k, k + 1}, {0, stored.columns}), row.data(), padded);
    for (int64_t i = 0; i < padded; ++i) {
      row[i] = std::isfinite(row[i]) ? std::abs(row[i]) : 0;
      of_columns[i] = std::max(of_columns[i], row[i]);
    }
    of_rows[k] = microkernels::ActiveKernels().reduce.magnitude(row.data(), padded);
  }
  float largest = 0;
  for (const float each : of_rows) largest = std::max(largest, each);
  return largest < Half::kOverflow &&
         LeastAboveZero(of_rows) / largest * LeastAboveZero(of_columns) >= kLeastScale;
}

bool CompressPanel(const float* panel, int64_t depth, int64_t width, WeightFormat format,
                   uint32_t* words, float* scales) {
  if (!IsInteger(format)) {
    (format == WeightFormat::kFloat16 ? RoundToHalves : RoundToPairs)(panel, depth, width, words);
    return true;
  }
  const int bits = format == WeightFormat::kInt8 ? 8 : 4;
  const bool narrow = HasNarrowScales(format);
  const int64_t group_depth = GroupDepth(format, depth);
  for (int64_t k = 0; k < depth; k += group_depth, scales += narrow ? width : 2 * width) {
    for (int64_t i = 0; i < width; i += kColumns) {
      GroupLevels levels(panel + k * width + i, std::min(group_depth, depth - k), width, bits);
      for (int round = 0; round < kRefits && bits == 4; ++round) levels.Refit();
      if (!levels.AreFinite()) return false;
      levels.WriteScales(narrow, scales + i);
      if (!levels.AreFinite()) return false;
      levels.Encode(bits, words + k * bits / 32 * width + i);
    }
  }
  return true;
}

void RotatePanel(float* panel, int64_t depth, int64_t width) {
  constexpr int64_t kRun = microkernels::kRotatedRun;
  for (float* run = panel; run != panel + depth * width; run += kRun * width) {
    for (int64_t distance = width; distance < kRun * width; distance *= 2) {
      for (float* low = run; low != run + kRun * width; low += distance) {
        for (const float* end = low + distance; low != end; low += kColumns) {
          Columns sums, differences;
          for (int i = 0; i < kColumns; ++i) {
            sums[i] = 0.5F * (low[i] + low[i + distance]);
            differences[i] = 0.5F * (low[i] - low[i + distance]);
          }
          std::ranges::copy(sums, low);
          std::ranges::copy(differences, low + distance);
        }
      }
    }
  }
}

}  // namespace zentf::compute
