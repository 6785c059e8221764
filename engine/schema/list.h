#pragma once

#include "engine/base/dtype.h"
#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// TensorListFromTensor, TensorListReserve and so on.
struct List {
  ZENTF_ENUM(Kind, kFromTensor, kReserve, kGetItem, kSetItem, kStack)
  Kind kind = Kind::kFromTensor;
  DType element_dtype = DType::kFloat;
  int64_t num_elements = -1;  // Of kStack.
  ZENTF_FIELDS(kind, element_dtype, num_elements)

  Traits traits() const {
    // A list is not plain memory, which is all that the cache keeps.
    const auto takes = [](Count inputs) {
      return Traits(inputs, 1, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing);
    };
    switch (kind) {
      case Kind::kFromTensor:
      case Kind::kReserve:
      case Kind::kStack:
        return takes(2);
      case Kind::kGetItem:
      case Kind::kSetItem:
        return takes(3);
    }
    __builtin_unreachable();
  }
};

}  // namespace zentf::schema
