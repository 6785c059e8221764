#pragma once

#include <span>

#include "engine/compute/attention/reach.h"
#include "engine/compute/elementwise/epilogue.h"
#include "engine/compute/weights/packing.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// A matrix for each head.
struct Heads {
  Matrix first;
  Dims strides;  // Along each axis of Attention::heads.
  // Null, unless its rows are packed. Then, for each example, how many rows further on they lie
  // than their positions say. Only those that are there get touched.
  const int64_t* shifts = nullptr;
};

struct Attention {
  Dims heads;
  Heads queries;  // [T, D]
  // [S, D] and [S, E], each in two parts that follow one another. The first is often empty.
  Heads keys[2];
  Heads values[2];
  Heads output;  // [T, E], not empty. It is written to.
  // Over [heads..., T, S]: before the softmax, and after it.
  const Epilogue* scores = nullptr;
  const Epilogue* weights = nullptr;
  const Reach* reach = nullptr;
  // Empty if all attend. Otherwise those of each example, which is the first axis of the heads.
  std::span<const Range> attending = {};
  bool safe = false;  // See schema::Softmax.
};

// Holds the scores of one block of queries at a time, so memory is linear in the length.
void Attend(const Context& context, const Attention& attention);

}  // namespace zentf::compute
