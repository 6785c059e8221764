#include "engine/compute/weights/codes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

// Whole words of either width, with scales that take no more room than the codes.
constexpr int64_t kGroupGrain = 16;

float At(const Matrix& matrix, int64_t row, int64_t column) {
  return matrix.floats()[row * matrix.row_stride + column * matrix.column_stride];
}

int CodeAt(const Matrix& codes, int64_t row, int64_t column) {
  const uint8_t byte = static_cast<const uint8_t*>(
      codes.data)[row * codes.row_stride + column * codes.column_stride];
  return codes.dtype == DType::kInt8 ? static_cast<int8_t>(byte) : byte;
}

float ScaleAt(const CodedMatrix& coded, int64_t row, int64_t column) {
  const float scale = At(coded.scales, row, column);
  return coded.divides ? 1 / scale : scale;
}

// The longest run of rows, from each of its multiples, over which no column's scale or zero
// changes.
std::optional<int64_t> GroupDepthOf(const CodedMatrix& coded) {
  const int64_t depth = coded.codes.rows;
  const bool varies = coded.scales.row_stride != 0 || coded.zeros.row_stride != 0;
  int64_t group = 0;
  for (int64_t row = 0; row < (varies ? depth : 1); ++row) {
    bool changes = row == 0;
    for (int64_t i = 0; i < coded.codes.columns && !changes; ++i) {
      changes = At(coded.scales, row, i) != At(coded.scales, row - 1, i) ||
                At(coded.zeros, row, i) != At(coded.zeros, row - 1, i);
    }
    for (int64_t i = 0; i < coded.codes.columns && changes; ++i) {
      if (!std::isfinite(ScaleAt(coded, row, i) * (512 + std::abs(At(coded.zeros, row, i)))))
        return std::nullopt;
    }
    if (changes) group = std::gcd(group, row);
    if (group % kGroupGrain != 0) return std::nullopt;
  }
  return group == 0 ? RoundUp(depth, microkernels::kNibbleGroupDepth) : group;
}

PackedMatrix PackAsFloats(const Context& context, const CodedMatrix& coded) {
  const int64_t depth = coded.codes.rows, columns = coded.codes.columns;
  const Scratch floats(depth * columns, context.workspace());
  for (int64_t row = 0; row < depth; ++row) {
    for (int64_t i = 0; i < columns; ++i) {
      const float level = static_cast<float>(CodeAt(coded.codes, row, i)) - At(coded.zeros, row, i);
      const float scale = At(coded.scales, row, i);
      floats.data()[row * columns + i] = coded.divides ? level / scale : level * scale;
    }
  }
  return Pack(context, {floats.data(), depth, columns, columns});
}

// Of one panel of bytes. See microkernels::RunSummary.
int32_t RunSquareNorm(const PackedMatrix& packed, int64_t columns, const uint32_t* words) {
  constexpr int64_t kRunDepth = 4 * microkernels::kRunWords;
  int32_t largest = 0;
  for (int64_t first = 0; first < packed.depth; first += kRunDepth) {
    for (int64_t i = 0; i < columns; ++i) {
      int32_t halves[2] = {};
      for (int64_t row = first; row < std::min(packed.depth, first + kRunDepth); ++row) {
        const auto code =
            static_cast<uint8_t>(words[row / 4 * packed.panel_width + i] >> row % 4 * 8);
        const int32_t weight = code - microkernels::kCentreOfBytes;
        halves[row / 2 % 2] += weight * weight;
      }
      largest = std::max({largest, halves[0], halves[1]});
    }
  }
  return largest;
}

}  // namespace

PackedMatrix PackCodes(const Context& context, const CodedMatrix& coded) {
  const Matrix& codes = coded.codes;
  const std::optional<int64_t> group =
      codes.rows * codes.columns > 0 ? GroupDepthOf(coded) : std::nullopt;
  if (!group) return PackAsFloats(context, coded);
  int least = 255, most = -128;
  for (int64_t row = 0; row < codes.rows; ++row) {
    for (int64_t i = 0; i < codes.columns; ++i) {
      least = std::min(least, CodeAt(codes, row, i));
      most = std::max(most, CodeAt(codes, row, i));
    }
  }
  const int bits = most - least < 16 ? 4 : 8;
  const int middle = least + (most - least + 1) / 2;
  const int origin = bits == 4 ? least : middle - microkernels::kCentreOfBytes;  // Is stored as 0.
  const bool sums_runs =
      bits == 8 && *group >= codes.rows && microkernels::ActiveKernels().integers.bytes.adds_pairs;
  std::vector<int32_t> square_norms(codes.columns);  // Each panel uses one.
  const Shaping shaping = {bits == 4 ? WeightFormat::kInt4 : WeightFormat::kInt8, codes.rows,
                           *group, false};
  const auto fill = [&](const PackedMatrix& packed, int64_t panel, uint32_t* words, float* scales) {
    const Range columns = packed.ColumnsOf({panel, panel + 1});
    const int64_t width = packed.panel_width;
    for (int64_t row = 0; row < codes.rows; ++row) {
      uint32_t* word = words + row * bits / 32 * width;
      for (int64_t i = 0; i < columns.size(); ++i)
        word[i] |= static_cast<uint32_t>(CodeAt(codes, row, columns.begin + i) - origin)
                   << row * bits % 32;
    }
    for (int64_t row = 0; row < codes.rows; row += *group, scales += 2 * width) {
      for (int64_t i = 0; i < columns.size(); ++i) {
        scales[i] = ScaleAt(coded, row, columns.begin + i);
        scales[width + i] = static_cast<float>(origin) - At(coded.zeros, row, columns.begin + i);
      }
    }
    if (sums_runs) square_norms[panel] = RunSquareNorm(packed, columns.size(), words);
    return true;
  };
  PackedMatrix packed = *PackPanels(context, codes.rows, codes.columns, shaping, fill);
  packed.layout.exact = true;
  packed.layout.run_square_norm = std::ranges::max(square_norms);
  return packed;
}

}  // namespace zentf::compute
