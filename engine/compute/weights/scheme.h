// Which number formats a layer uses. All such choices are made here, from the Precision that it may
// use, its sizes and the CPU. First its weights get a Scheme, and are packed in that. Then the
// packed weights decide how they meet the layer's input:
//
//   Weights          Input                Arithmetic
//   float32          float32              kFloats
//   bfloat16         may be rounded       kPairs, if the CPU multiplies bfloat16
//   int8 or int4     may be quantised     kIntegers, if the groups suit the kernels
//   int8 or int4     cast to int8         kIntegers, likewise
//   any other        float32              kWidened
//
// Symmetric weights always meet integers, and have a product of their own.
//
// Two kinds of weights are packed in their recipes, and so get their scheme in rules/quantised.cc:
// a model's own codes, and a vocabulary's layer after a norm.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/base/precision.h"
#include "engine/compute/weights/packing.h"

namespace zentf::compute {

// For the weights of a dense layer that are to meet `rows` rows.
Scheme ChooseScheme(const Precision& asked, const Matrix& weights, int64_t rows);

// For a convolution's filter that meets floats, as a matrix for each group. Winograd's are always
// float32.
Scheme ChooseFilterScheme(const Precision& asked, int64_t depth, int64_t columns);

// What a layer does for one row of its output.
struct RowOfLayer {
  int64_t depth;
  int64_t columns;
  int64_t new_inputs;   // That it must quantise, and shares with no earlier row.
  double float_cycles;  // By the fastest method in floats.
};

// The symmetric format that is asked for, if it would be clearly faster than floats on this CPU.
std::optional<WeightFormat> ChooseIntegers(const Precision& asked, const RowOfLayer& row);

// How many times as fast as float32 this CPU multiplies a symmetric format.
double SpeedUpOf(WeightFormat format);

enum class Arithmetic : uint8_t {
  kFloats,
  kWidened,  // The weights are converted to float32 on their way to the multipliers.
  kPairs,    // Of bfloat16.
  kIntegers,
};

// What the integer kernels can use of that knowledge with these weights.
RowValues AsIntegers(RowValues known, const PackedMatrix& weights);

Arithmetic ChooseArithmetic(const Precision& asked, RowValues values, const PackedMatrix& weights);

// The same for an input that is not quantised, as a row with an infinity in it cannot be.
Arithmetic ChooseFloatArithmetic(bool may_round, const PackedMatrix& weights);

// Many rows that meet a model's own codes as floats would widen them at each call, which takes a
// few percent of the time. A copy in floats saves that, for as long as the process has few weights.
bool KeepsWidenedCopy(const Precision& asked, RowValues values, const PackedMatrix& weights,
                      int64_t rows);
bool HasRoomForWidenedCopy(const PackedMatrix& weights);

// `chosen`, or one of fewer bits that holds the same values. It may read them all.
Scheme Tightened(Scheme chosen, const Matrix& weights);

}  // namespace zentf::compute
