// The cheap operations between the arithmetic. A region takes them so that it need not return to
// TensorFlow's executor. Each has the inputs, outputs, results and errors of the TensorFlow op
// named beside it, or else of the op with its own name, for every DType but kList.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "tensorflow_plugin/base/dtype.h"

namespace zentf::schema {

// A small Const, copied into the program.
struct Constant {
  static constexpr std::string_view kName = "Constant";
  DType dtype = DType::kFloat;
  std::vector<int64_t> shape;
  std::string bytes;
  auto Fields() { return std::tie(dtype, shape, bytes); }
};

// Ops that move elements and take all their parameters as inputs.
struct Layout {
  static constexpr std::string_view kName = "Layout";
  enum class Kind : uint8_t {
    kIdentity,  // Also passes a list.
    kReshape,
    kExpandDims,
    kTranspose,
    kSlice,
    kTile,
    kBroadcastTo,
    kFill,
    kReverse,  // ReverseV2
    kPad,      // Pad, with zeros
    kConcat,   // ConcatV2
    kSplit,    // Into as many parts as the step has outputs.
    kSplitV,
    kGather,  // GatherV2 with batch_dims = 0
  };
  Kind kind = Kind::kIdentity;
  auto Fields() { return std::tie(kind); }
};

struct Squeeze {
  static constexpr std::string_view kName = "Squeeze";
  std::vector<int64_t> axes;
  auto Fields() { return std::tie(axes); }
};

struct Pack {
  static constexpr std::string_view kName = "Pack";
  int64_t axis = 0;
  auto Fields() { return std::tie(axis); }
};

struct Unpack {
  static constexpr std::string_view kName = "Unpack";
  int64_t axis = 0;
  auto Fields() { return std::tie(axis); }
};

struct StridedSlice {
  static constexpr std::string_view kName = "StridedSlice";
  int64_t begin_mask = 0, end_mask = 0, ellipsis_mask = 0, new_axis_mask = 0, shrink_axis_mask = 0;
  auto Fields() {
    return std::tie(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask);
  }
};

struct Shape {
  static constexpr std::string_view kName = "Shape";
  DType dtype = DType::kInt32;
  auto Fields() { return std::tie(dtype); }
};

// As TensorFlow's, without `Truncate`. A float that no integer holds becomes the lowest integer.
struct Cast {
  static constexpr std::string_view kName = "Cast";
  DType dtype = DType::kFloat;
  auto Fields() { return std::tie(dtype); }
};

// Arithmetic on int32, int64 and bool: counters, shapes, ids and masks.
struct Integer {
  static constexpr std::string_view kName = "Integer";
  enum class Kind : uint8_t {
    kAdd,
    kSub,
    kMul,
    kFloorDiv,
    kFloorMod,
    kMaximum,
    kMinimum,
    kLess,
    kLessEqual,
    kGreater,
    kGreaterEqual,
    kEqual,
    kNotEqual,
    kLogicalAnd,
    kLogicalOr,
    kLogicalNot,
    kSelect,  // SelectV2
    kRange,
  };
  Kind kind = Kind::kAdd;
  auto Fields() { return std::tie(kind); }
};

// TensorListFromTensor, TensorListReserve and so on.
struct List {
  static constexpr std::string_view kName = "List";
  enum class Kind : uint8_t { kFromTensor, kReserve, kGetItem, kSetItem, kStack };
  Kind kind = Kind::kFromTensor;
  DType element_dtype = DType::kFloat;
  int64_t num_elements = -1;  // Of kStack.
  auto Fields() { return std::tie(kind, element_dtype, num_elements); }
};

}  // namespace zentf::schema
