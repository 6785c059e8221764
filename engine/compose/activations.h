// The functions of one float32 tensor that are made of several opcodes.
#pragma once

#include "engine/ir/builder.h"

namespace zentf::compose {

using Activation = ir::Value(ir::Builder& builder, ir::Value x);

Activation Ceil, Tan, Sign, Reciprocal, Selu, Softsign, Mish, HardSwish, Gelu;
Activation GeluByTanh;  // The approximation, as a product with a sigmoid.
Activation LogSoftmax;  // Over the last axis.

}  // namespace zentf::compose
