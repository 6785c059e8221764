// Rounding floats to evenly spaced levels, which is how a model states the ranges of its tensors.
#pragma once

#include <cstdint>

#include "engine/base/reflection.h"

namespace zentf {

// A value becomes scale * (code - zero point), for a whole code. The kinds differ in how the scale
// and the zero point follow from a range, and in the float arithmetic that decides a tie.
struct Quantisation {
  ZENTF_ENUM(Kind,
             kNudged,          // FakeQuant: the range is moved a little, so that 0 is a level.
             kNudgedDividing,  // The same, but it divides by the scale, not by its inverse.
             kCalibrated,      // Nudged too, by the quickest arithmetic: no tie matters.
             kSymmetric,       // QuantizeAndDequantize: 0 is the integer 0, and the range grows.
             kAffine           // ONNX's: both are given in place of a range. Ties go to even.
  )
  Kind kind = Kind::kNudged;
  int32_t least = 0;  // Of the integers, as the framework counts them.
  int32_t most = 255;
  bool ties_to_even = false;  // Or else upwards.
  bool clamps = true;         // To the range.
  bool per_channel = false;   // Each index of the last axis has its own range.
  ZENTF_FIELDS(kind, least, most, ties_to_even, clamps, per_channel)

  static constexpr int kMostBits = 16;

  bool IsSound() const {
    return least < most && least >= -(1 << kMostBits) && most <= 1 << kMostBits &&
           (kind == Kind::kSymmetric || (clamps && ties_to_even == (kind == Kind::kAffine)));
  }

  // The model itself does not round to such a range.
  bool IsOptional() const { return kind == Kind::kCalibrated; }

  // Whether every code lies in [0, 255].
  bool FitsBytes() const { return clamps && most <= (least < 0 ? 127 : 255) && least >= -128; }
};

// The levels of a tensor are a matrix with these rows, and a column for each range.
enum LevelRow : uint8_t {
  kLevelScale,
  kLevelZeroPoint,
  kLevelFactor,  // That a value is multiplied or divided by.
  kLevelLow,     // The bounds to which it is first clamped.
  kLevelHigh,
  kLevelRows,
};

// Such a matrix, or some of its columns, which someone else owns.
struct Levels {
  Quantisation quantisation;
  const float* data = nullptr;
  int64_t stride = 1;

  const float* Row(LevelRow row) const { return data + row * stride; }
  float At(LevelRow row, int64_t channel) const { return *From(channel).Row(row); }
  Levels From(int64_t channel) const {
    return {quantisation, quantisation.per_channel ? data + channel : data, stride};
  }
};

}  // namespace zentf
