// The operations by their definitions, in plain float64 loops.
#pragma once

#include <vector>

#include "engine/schema/program.h"
#include "tests/kernels/array.h"

namespace zentf::test::reference {

double Value(Opcode opcode, double a, double b = 0, double c = 0);

// The bounds stated in simd/math.h, as a share of the result.
double RelativeError(Opcode opcode, double a);

Array Evaluate(const Formula& formula, const std::vector<Array>& inputs);
Array MatMul(const Array& a, const Array& b);
Array Conv(const schema::Conv& conv, const Array& image, const Array& filter);
Array ConvTranspose(const schema::Window& window, const Dims& shape, const Array& filter,
                    const Array& image);
Array Pool(const schema::Pool& pool, const Array& image);
Array Conv3D(const schema::Conv3D& conv, const Array& volume, const Array& filter);
Array ConvTranspose3D(const schema::ConvTranspose3D& conv, const Dims& shape, const Array& filter,
                      const Array& volume);
Array Pool3D(const schema::Pool3D& pool, const Array& volume);
Array Resize(const schema::Resize& resize, const Array& image, int64_t height, int64_t width);
Array Softmax(const Array& logits, bool safe = false);
Array Reduce(const schema::Reduce& reduce, const Array& input);
Array Norm(const schema::Norm& norm, const Array& input);
Array GroupNorm(const schema::GroupNorm& norm, const Array& input);

}  // namespace zentf::test::reference
