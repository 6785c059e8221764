// Operations on each element by itself. Their inputs broadcast.
#pragma once

#include "engine/base/dtype.h"
#include "engine/base/formula.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// Inputs: those of the formula.
struct Elementwise {
  Formula formula;
  ZENTF_FIELDS(formula)

  Traits traits() const {
    return {InputCount(formula), 1, Work::kArithmetic, Reuse::kAcrossCalls, Fails::kOnShapes,
            kPacksNothing};
  }
};

// As TensorFlow's vector code on x86, without `Truncate`. An integer wraps around. A float that an
// int32 or int64 cannot hold, or a NaN, becomes the lowest such integer. A float on its way to int8
// or uint8 first becomes an int32 in that way, which then saturates: 300 gives 255, and 3e9 gives
// 0.
struct Cast {
  DType dtype = DType::kFloat;
  ZENTF_FIELDS(dtype)

  bool IsSound() const { return IsPlain(dtype); }
  Traits traits() const {
    return {1, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// The same bits as another type of the same size.
struct Bitcast {
  DType dtype = DType::kInt32;
  ZENTF_FIELDS(dtype)

  bool IsSound() const { return IsPlain(dtype) && dtype != DType::kBool; }
  Traits traits() const {
    return {1, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// Arithmetic on integers and bool: counters, shapes, ids and masks.
struct Integer {
  ZENTF_ENUM(Kind, kAdd, kSub, kMul, kFloorDiv, kFloorMod, kMaximum, kMinimum, kLess, kLessEqual,
             kGreater, kGreaterEqual, kEqual, kNotEqual, kLogicalAnd, kLogicalOr, kLogicalNot,
             kBitwiseAnd, kBitwiseOr, kBitwiseXor, kLeftShift, kRightShift,
             kSelect,  // SelectV2
             kRange)
  Kind kind = Kind::kAdd;
  ZENTF_FIELDS(kind)

  bool IsElementwise() const {
    switch (kind) {
      case Kind::kRange:
        return false;
      case Kind::kAdd:
      case Kind::kSub:
      case Kind::kMul:
      case Kind::kFloorDiv:
      case Kind::kFloorMod:
      case Kind::kMaximum:
      case Kind::kMinimum:
      case Kind::kLess:
      case Kind::kLessEqual:
      case Kind::kGreater:
      case Kind::kGreaterEqual:
      case Kind::kEqual:
      case Kind::kNotEqual:
      case Kind::kLogicalAnd:
      case Kind::kLogicalOr:
      case Kind::kLogicalNot:
      case Kind::kBitwiseAnd:
      case Kind::kBitwiseOr:
      case Kind::kBitwiseXor:
      case Kind::kLeftShift:
      case Kind::kRightShift:
      case Kind::kSelect:
        break;
    }
    return true;
  }

  Traits traits() const {
    const auto counts = [](Count inputs, Fails fails) {
      return Traits(inputs, 1, Work::kGlue, Reuse::kAcrossCalls, fails, kPacksNothing);
    };
    switch (kind) {
      case Kind::kLogicalNot:
        return counts(1, Fails::kOnShapes);
      case Kind::kAdd:
      case Kind::kSub:
      case Kind::kMul:
      case Kind::kMaximum:
      case Kind::kMinimum:
      case Kind::kLess:
      case Kind::kLessEqual:
      case Kind::kGreater:
      case Kind::kGreaterEqual:
      case Kind::kEqual:
      case Kind::kNotEqual:
      case Kind::kLogicalAnd:
      case Kind::kLogicalOr:
      case Kind::kBitwiseAnd:
      case Kind::kBitwiseOr:
      case Kind::kBitwiseXor:
      case Kind::kLeftShift:
      case Kind::kRightShift:
        return counts(2, Fails::kOnShapes);
      case Kind::kFloorDiv:
      case Kind::kFloorMod:
        return counts(2, Fails::kOnValues);
      case Kind::kSelect:
        return counts(3, Fails::kOnShapes);
      case Kind::kRange:
        return counts(3, Fails::kOnValues);
    }
    __builtin_unreachable();
  }
};

}  // namespace zentf::schema
