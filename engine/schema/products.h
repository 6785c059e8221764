// Matrix products. operands.h has the order of their inputs.
#pragma once

#include <vector>

#include "engine/base/dtype.h"
#include "engine/base/formula.h"
#include "engine/base/precision.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Inputs: a [..., M, K] and b [..., K, N], whose leading axes broadcast. b may be of any
// floating type, or packed.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;
  bool matrices_only = false;  // Ranks other than 2 are an error, as in TensorFlow's MatMul.
  Precision precision = {};
  Formula epilogue;
  bool same_batch = false;  // The leading axes must be equal, as an Einsum's named ones must.
  RowValues rows = RowValues::kAny;  // Of a.
  ZENTF_FIELDS(transpose_a, transpose_b, matrices_only, precision, epilogue, same_batch, rows)

  Traits traits() const {
    return {
        2 + EpilogueInputs(epilogue), 1, Work::kLayer, Reuse::kAcrossCalls, Fails::kOnShapes, 1};
  }
};

// Products that share a, such as the query, key and value projections.
// It has an output for each member.
struct MatMulGroup {
  std::vector<MatMul> members;
  ZENTF_FIELDS(members)

  bool IsSound() const { return !members.empty(); }
  Traits traits() const {
    return {InputsOfAll(members), std::ssize(members), Work::kLayer,
            Reuse::kAcrossCalls,  Fails::kOnShapes,    kPacksNothing};
  }
};

// Two products of one a, as in SwiGLU. The gate's result is the last input of the other's epilogue.
struct GatedMatMul {
  MatMul gate;
  MatMul gated;
  ZENTF_FIELDS(gate, gated)

  bool IsSound() const { return EpilogueInputs(gated.epilogue) >= 1; }
  Traits traits() const {
    return {gate.traits().inputs.least + gated.traits().inputs.least - 2,
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnShapes,
            kPacksNothing};
  }
};

// A sorted TopK of a product, whose scores are never stored.
struct MatMulTop {
  MatMul product;
  DType dtype = DType::kInt32;
  ZENTF_FIELDS(product, dtype)

  bool IsSound() const { return IsIntegral(dtype); }
  Traits traits() const {
    return {product.traits().inputs.least + 1,
            2,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnValues,
            kPacksNothing};
  }
};

}  // namespace zentf::schema
