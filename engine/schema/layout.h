// Operations that move elements or ask about shapes, for every DType but kList.
// Each has the inputs, outputs, results and errors of the TensorFlow op named beside it, or else of
// the op with its own name.
#pragma once

#include <string>
#include <vector>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// A small Const, copied into the program.
struct Constant {
  DType dtype = DType::kFloat;
  std::vector<int64_t> shape;
  std::string bytes;
  ZENTF_FIELDS(dtype, shape, bytes)

  bool IsSound() const { return IsPlain(dtype) && Product(shape) * SizeOf(dtype) == bytes.size(); }
  Traits traits() const {
    return {0, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

// Ops that move elements and take all their parameters as inputs.
struct Layout {
  ZENTF_ENUM(Kind,
             kIdentity,  // Also passes a list.
             kReshape, kExpandDims, kTranspose, kSlice, kTile, kBroadcastTo, kFill,
             kReverse,  // ReverseV2
             kPad,      // Pad, with zeros
             kConcat,   // ConcatV2
             kSplit,    // Into as many parts as the step has outputs.
             kSplitV,
             kGather,      // GatherV2 with batch_dims = 0
             kBand,        // MatrixBandPart
             kEnsureShape  // Its second input is the shape, with -1 for any size.
  )
  Kind kind = Kind::kIdentity;
  ZENTF_FIELDS(kind)

  Traits traits() const {
    const auto moves = [](Count inputs, Count outputs, Fails fails = Fails::kOnValues) {
      return Traits(inputs, outputs, Work::kGlue, Reuse::kAcrossCalls, fails, kPacksNothing);
    };
    switch (kind) {
      case Kind::kIdentity:
        return moves(1, 1);
      case Kind::kReshape:
      case Kind::kExpandDims:
      case Kind::kTile:
      case Kind::kBroadcastTo:
      case Kind::kFill:
      case Kind::kReverse:
      case Kind::kPad:
      case Kind::kEnsureShape:
        return moves(2, 1);
      case Kind::kTranspose:
        return moves(2, 1, Fails::kOnShapes);
      case Kind::kSlice:
      case Kind::kBand:
        return moves(3, 1);
      case Kind::kConcat:
        return moves(Count::AtLeast(2), 1, Fails::kOnShapes);
      case Kind::kSplit:
        return moves(2, Count::AtLeast(1));
      case Kind::kSplitV:
        return moves(3, Count::AtLeast(1));
      case Kind::kGather:  // As Embedding.
        return {3, 1, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
    }
    __builtin_unreachable();
  }
};

struct Squeeze {
  std::vector<int64_t> axes;
  ZENTF_FIELDS(axes)

  Traits traits() const {
    return {1, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

struct Pack {
  int64_t axis = 0;
  ZENTF_FIELDS(axis)

  Traits traits() const {
    return {Count::AtLeast(1), 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes,
            kPacksNothing};
  }
};

struct Unpack {
  int64_t axis = 0;
  ZENTF_FIELDS(axis)

  Traits traits() const {
    return {
        1, Count::AtLeast(0), Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

struct StridedSlice {
  int64_t begin_mask = 0, end_mask = 0, ellipsis_mask = 0, new_axis_mask = 0, shrink_axis_mask = 0;
  ZENTF_FIELDS(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)

  Traits traits() const {
    return {4, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

struct Shape {
  DType dtype = DType::kInt32;
  ZENTF_FIELDS(dtype)

  bool IsSound() const { return IsIntegral(dtype); }
  Traits traits() const {
    return {1, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

}  // namespace zentf::schema
