// What a recurrent layer does at each step. Below, x is a gate's sum from the layer's input, with
// its biases, and s is its product with the state h.
#pragma once

#include "engine/base/reflection.h"

namespace zentf {

struct Cell {
  ZENTF_ENUM(Kind,
             kTanh,  // h = tanh(x + s)
             kRelu,
             // The gates are input, output, forget and candidate. It also has the state c.
             kLstm,
             // The gates are update, reset and candidate. The candidate's s is of reset * h.
             kGru,
             kGruResetAfter  // The candidate takes reset * (s + bias), as in PyTorch and Keras.
  )
  Kind kind = Kind::kTanh;
  ZENTF_FIELDS(kind)

  int gates() const { return kind == Kind::kLstm ? 4 : kind >= Kind::kGru ? 3 : 1; }
  int states() const { return kind == Kind::kLstm ? 2 : 1; }
};

}  // namespace zentf
