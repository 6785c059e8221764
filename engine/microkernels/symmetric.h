// The kernels of layers whose weights are symmetric integers: signed, with one scale for each
// output and no zero point. They meet unsigned bytes or 16-bit integers, and may write bytes.
//
// Unlike the other kernels, these may read up to kCodeSlack bytes beyond the integers that they
// are given, and those of rows may write so far. Such memory is never the host's.
#pragma once

#include <cstdint>

#include "engine/base/quantisation.h"
#include "engine/microkernels/kernels.h"

namespace zentf::microkernels {

inline constexpr int64_t kCodeSlack = 64;
inline constexpr int64_t kSymmetricTileRows = 6;

// The terms and the clamp of a Finish, folded into one affine map for each column:
//
//   result = clamp(sum * scale + bias + residual * residual scale, low, high)
//
// If the result is a code, the map includes its levels. It is a matrix with these rows, each padded
// to whole vectors.
enum AffineRow : uint8_t {
  kAffineScale,
  kAffineBias,
  kAffineResidualScale,
  kAffineLow,
  kAffineHigh,
  kAffineRows,
};

// What an affine map is made from. Everything starts at the first column, but the Finish's terms.
struct AffineParts {
  int64_t columns = 0;
  const float* scales = nullptr;  // Of the sums. Null stands for ones.
  const Levels* input = nullptr;  // If set, their scales multiply the sums too.
  Finish finish;
  const Levels* residual = nullptr;  // If it is codes.
  const Levels* output = nullptr;    // Likewise.
};

// What is known of an affine map once it is written.
struct Folded {
  bool is_finite = false;
  bool has_low = false;  // Whether the bound must be applied.
  bool has_high = false;
  int32_t after_rounding = 0;  // What the map leaves out of the output's zero point.
};

// Where a kernel's sums go. The residual and the output are floats or codes.
struct Destination {
  const float* affine = nullptr;
  int64_t affine_stride = 0;
  bool has_low = false;
  bool has_high = false;
  bool coded_residual = false;
  bool coded_output = false;
  bool ties_to_even = false;
  int32_t after_rounding = 0;      // Is added to a code whose ties go to even.
  const void* residual = nullptr;  // May be null.
  int64_t residual_stride = 0;     // In elements, as the next one is.
  void* out = nullptr;
  int64_t out_stride = 0;
};

// A run of consecutive words in each row of A.
struct WordSegment {
  int64_t offset;  // From the start of the row, in bytes. A word need not be aligned.
  int64_t words;
};

// A word of A in which two neighbouring bytes are so large that their products may not fit 16 bits.
struct LargeWord {
  int32_t row;
  int32_t place;  // Among the words of its row.
  uint32_t bytes;
};

// For one panel of B, whose words hold 4 bytes or 2 shorts of a column.
struct SymmetricProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  const uint8_t* a = nullptr;
  const int64_t* row_offsets = nullptr;  // In bytes.
  const WordSegment* segments = nullptr;
  int64_t segment_count = 0;
  const float* b = nullptr;
  int64_t b_stride = 0;
  // If set, a sum starts from its column's entry, times its row's zero point if there are such.
  const int32_t* corrections = nullptr;
  const int32_t* zero_points = nullptr;
  // If set, they multiply the sums. With a stride, each segment has its own, and is its own sum.
  const float* row_scales = nullptr;
  int64_t row_scales_stride = 0;
  // In the order of their rows. The sums make up for whatever those lose by saturating.
  const LargeWord* large_words = nullptr;
  int64_t large_word_count = 0;
  const void* upcoming = nullptr;  // As in PanelProduct.
  int64_t upcoming_bytes = 0;
};

struct SymmetricKernels {
  // Without VNNI, each two neighbouring products of bytes are added in 16 bits. That is exact
  // while the two weights sum to at most kMostPairOfWeights either way, or the two codes to at most
  // kMostPairOfCodes.
  bool adds_pairs;
  // The panel starts at that column of the destination.
  using Multiply = void(const SymmetricProduct& product, const Destination& to, int64_t column);
  Multiply* multiply_bytes;
  Multiply* multiply_shorts;
  // Lists those of a product's A, and gives their number. It stops at one more than `most`.
  int64_t (*find_large_words)(const SymmetricProduct& product, int64_t most, LargeWord* list);
  // Turns so many rows of a panel of bytes into twice as many of shorts.
  void (*widen_panel)(const float* from, int64_t rows, int64_t width, float* to);
};

inline constexpr int kMostPairOfWeights = INT16_MAX / UINT8_MAX;
inline constexpr int kMostPairOfCodes = INT16_MIN / INT8_MIN;

// Rows of bytes or of shorts. The stride is in bytes.
struct CodeTarget {
  uint8_t* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

struct CodeSource {
  const uint8_t* data = nullptr;
  int64_t stride = 0;
};

// The least and the greatest of some values and 0. Both are NaN if any value is not finite.
struct Span {
  float low = 0;
  float high = 0;
};

// Those that follow from the values of a row or an image. The scale is NaN if there are none.
struct OwnLevels {
  float scale;
  float factor;
  int32_t zero_point;
};

// Static, since each instruction set compiles it for itself.
[[maybe_unused]] static OwnLevels LevelsOver(Span span) {
  constexpr float kLeastWidth = 1e-30F;  // Below it, the factor could overflow.
  const float width = span.high - span.low;
  if (width == 0) return {0, 0, 0};
  if (!(width >= kLeastWidth && width < __builtin_inff())) return {__builtin_nanf(""), 0, 0};
  const float factor = UINT8_MAX / width;
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative.
  return {width * (1.0F / UINT8_MAX), factor, static_cast<int32_t>(0.5F - span.low * factor)};
}

// The greatest Euclidean norm of `count` values whose rounded shorts still have a square norm below
// 2^31. By Cauchy and Schwarz, the product of two such vectors fits 32 bits.
[[maybe_unused]] static float MostNormOfShorts(int64_t count) {
  constexpr float kRootOfLimit = 46300;  // A thousandth less, for errors in a float's norm.
  return kRootOfLimit - 0.5F * __builtin_sqrtf(static_cast<float>(count));
}

// For `count` values with that square norm and that greatest magnitude. NaN if they are not finite.
[[maybe_unused]] static float ScaleOfShorts(float square_norm, float magnitude, int64_t count) {
  constexpr float kLeastMagnitude = 1e-15F;  // Below it, the squares could have vanished.
  if (!(square_norm < __builtin_inff()) || (magnitude < kLeastMagnitude && magnitude != 0))
    return __builtin_nanf("");
  const float for_norm = __builtin_sqrtf(square_norm) * (1 / MostNormOfShorts(count));
  const float for_magnitude = magnitude * (1.0F / (INT16_MAX - 1));
  return for_norm > for_magnitude ? for_norm : for_magnitude;
}

// The nearest integer to a * a_scale + b * b_scale + bias, plus the zero point, as a byte.
struct CodeSum {
  float a_scale;
  float b_scale;
  float bias;
  int32_t zero_point;
};

struct CodeKernels {
  Folded (*fold)(const AffineParts& parts, float* affine, int64_t stride);

  // With given levels. The first two are exactly the framework's arithmetic. `quantise` writes
  // nothing beyond its rows, and gives false if it met a NaN, which no code stands for.
  void (*round_to_levels)(const Source& from, const Levels& levels, const Target& to);
  bool (*quantise)(const Source& from, const Levels& levels, const CodeTarget& to);
  void (*dequantise)(const CodeSource& from, const Levels& levels, const Target& to);
  // Writes code - zero point as shorts.
  void (*widen)(const CodeSource& from, int16_t zero_point, const CodeTarget& to);

  // Codes of the sum of two tensors of codes. It may read beyond both.
  void (*add)(const uint8_t* a, const uint8_t* b, const CodeSum& sum, int64_t count, uint8_t* out);

  // With levels that follow from the values. `balance` multiplies each column first.
  Span (*span)(const float* values, int64_t count);
  void (*to_bytes)(const float* values, int64_t count, const OwnLevels& levels, uint8_t* out);
  // Writes each row's square norm, and gives the greatest magnitude of all.
  float (*square_norms)(const Source& from, int64_t rows, int64_t columns, const float* balance,
                        float* out);
  // Gives the number of rows in which too few values keep their precision.
  int64_t (*to_shorts)(const Source& from, const float* balance, float factor,
                       const CodeTarget& to);

  // The same with levels for each row. A row that integers cannot stand for has the scale NaN.
  void (*rows_to_bytes)(const Source& from, const CodeTarget& to, float* scales,
                        int32_t* zero_points);
  void (*rows_to_shorts)(const Source& from, const float* balance, const CodeTarget& to,
                         float* scales);

  // out[i] = the greatest rows[r][i]
  void (*maximum)(const uint8_t* const* rows, int64_t row_count, int64_t columns, uint8_t* out);
};

// As DepthwiseRow, for an input of codes. Its scales are part of the affine map.
struct CodedDepthwiseRow : DepthwiseWindows<uint8_t> {
  const float* zero_points = nullptr;  // For each channel, and padded. Null if all are 0.
  const Destination* to = nullptr;
};

}  // namespace zentf::microkernels
