// Layers that are made of several operations. All their tensors are float32.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/ir/builder.h"

namespace zentf::compose {

// The engine's images and volumes have their channels last. A front end puts a layer that has them
// first between these two, and rules/transposes.cc removes all but the model's first and last.
ir::Value ToChannelsLast(ir::Builder& builder, ir::Value x, int rank);
ir::Value ToChannelsFirst(ir::Builder& builder, ir::Value x, int rank);

struct BatchNormWeights {
  ir::Value gamma, beta, mean, variance;
  float epsilon;
};

// At inference, over the last axis.
ir::Value BatchNorm(ir::Builder& builder, ir::Value x, const BatchNormWeights& weights);

// Over any axes, which count from the end if they are negative. Throws Refusal.
ir::Value Reduce(ir::Builder& builder, schema::Reduce::Kind kind, ir::Value x,
                 std::vector<int64_t> axes, bool keep_dims);

}  // namespace zentf::compose
