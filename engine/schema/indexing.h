// Operations that read or write at computed places, for every DType but kList. Each has the inputs,
// results and errors of the TensorFlow op named beside it.
#pragma once

#include "engine/base/reflection.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// XlaDynamicUpdateSlice(target, update, starts). It writes in place if nothing else holds the
// target. Stock's kernel is so slow that it is worth a region by itself.
struct Update {
  ZENTF_FIELDS()

  Traits traits() const {
    return {3, 1, Work::kLayer, Reuse::kInCall, Fails::kOnShapes, kPacksNothing};
  }
};

// XlaDynamicSlice(input, starts, sizes)
struct DynamicSlice {
  ZENTF_FIELDS()

  Traits traits() const {
    return {3, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnValues, kPacksNothing};
  }
};

// TensorScatterUpdate or TensorScatterAdd(target, indices, updates), in place as Update is.
struct Scatter {
  bool adds = false;  // For float32 and integers.
  // The indices name places from this axis on. The updates start with the axes before it, and each
  // index of those is updated alike, as the heads of a key/value cache are.
  int32_t axis = 0;
  ZENTF_FIELDS(adds, axis)

  bool IsSound() const { return axis >= 0; }
  Traits traits() const {
    return {3, 1, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
  }
};

// GatherV2 with batch axes.
struct BatchGather {
  int64_t batch_dims = 1;
  ZENTF_FIELDS(batch_dims)

  Traits traits() const {
    return {3, 1, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
  }
};

// GatherNd(table, indices)
struct GatherNd {
  ZENTF_FIELDS()

  Traits traits() const {
    return {2, 1, Work::kGlue, Reuse::kInCall, Fails::kOnValues, kPacksNothing};
  }
};

// Where, of truth values.
struct Where {
  ZENTF_FIELDS()

  Traits traits() const {
    return {1, 1, Work::kGlue, Reuse::kAcrossCalls, Fails::kOnShapes, kPacksNothing};
  }
};

}  // namespace zentf::schema
