// Operations that look along an axis. None has an empty output.
#pragma once

#include "engine/compute/elementwise/epilogue.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// [outer, count, inner] to [outer, inner].
struct Reduction {
  int64_t outer = 1;
  int64_t count = 1;
  int64_t inner = 1;
  bool maximum = false;  // Else the sum, divided by `divisor`.
  float divisor = 1;
};

void Reduce(const Context& context, const Reduction& reduction, const float* input, float* output);

// The largest absolute value, or infinity if there is a NaN. `count` may be 0.
float Magnitude(const Context& context, const float* values, int64_t count);

// The same for the Euclidean lengths of a matrix's rows, or of its columns.
float LongestRow(const Context& context, const float* matrix, int64_t rows, int64_t columns);
float LongestColumn(const Context& context, const float* matrix, int64_t rows, int64_t columns);

// `output` may be `input`.
void Softmax(const Context& context, const float* input, int64_t rows, int64_t columns, bool safe,
             float* output);

struct Normalization {
  int64_t rows = 0;
  int64_t count = 0;      // Values that are normalised together.
  int64_t last_axis = 0;  // The epilogue's columns, which divide `count`.
  bool centred = true;
  float epsilon = 0;
};

// `residual` may be null, and `output` may be either input.
void Normalize(const Context& context, const Normalization& norm, const Epilogue& epilogue,
               const float* input, const float* residual, float* output);

}  // namespace zentf::compute
