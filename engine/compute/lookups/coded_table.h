// A table of embeddings in 8 or 4 bits, which is read where its owner keeps it.
#pragma once

#include <cstdint>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"

namespace zentf::compute {

// Each value is (code - zero) * scale, or over the scale. Without `scales` it is code * scale +
// offset, and each row ends in those two; see schema::Lookup.
struct CodedTable {
  struct Run {
    Range columns;
    int64_t group;
  };

  const uint8_t* codes;
  int64_t row_bytes;
  bool nibbles;
  bool is_signed = false;
  const float* scales = nullptr;  // [rows, groups]
  int64_t groups = 0;
  bool divides = false;
  const void* zeros = nullptr;  // Likewise, or one for all.
  DType zeros_dtype = DType::kFloat;
  bool one_zero = true;
  SmallVector<Run> runs;

  void Prefetch(int64_t row) const;
  // out += weight * the row
  void AddRow(int64_t row, float weight, float* out) const;
};

}  // namespace zentf::compute
