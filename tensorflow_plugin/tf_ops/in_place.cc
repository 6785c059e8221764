// InplaceUpdate, InplaceAdd and InplaceSub write to their input, whoever else holds it, and nothing
// tells a plugin that they have run. So our own kernels take their place, and tell the weight
// cache.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <string_view>

#include "engine/base/error.h"
#include "engine/executor/held_weight.h"
#include "tensorflow_plugin/tf/api.h"
#include "tensorflow_plugin/tf/status.h"
#include "tensorflow_plugin/tf_ops/kernel.h"
#include "tensorflow_plugin/tf_ops/states.h"

namespace zentf::tf_ops {
namespace {

std::atomic<bool> all_replaced = true;

struct Overwrite {};

template <typename Function, typename T>
T Combined(T old, T value) {
  if constexpr (std::is_class_v<T>) {
    return T::From(Function()(static_cast<float>(old), static_cast<float>(value)));
  } else {
    return Function()(old, value);
  }
}

// Inputs: x, the indices of its rows, and their values. The errors are TensorFlow's.
template <typename Function, typename T>
void WriteRows(const Context& /*context*/, Inputs inputs, Outputs outputs) {
  const Tensor &x = inputs[0], &indices = inputs[1], &values = inputs[2];
  Require(indices.rank() == 1, "i must be a vector. ", indices.shape);
  Require(x.rank() == values.rank() && x.rank() > 0,
          "x and v shape doesn't match (ranks differ): ", x.shape, " vs. ", values.shape);
  for (int axis = 1; axis < x.rank(); ++axis) {
    Require(x.shape[axis] == values.shape[axis], "x and v shape doesn't match at index ", axis,
            " : ", x.shape, " vs. ", values.shape);
  }
  Require(indices.size() == values.shape[0],
          "i and x shape doesn't match at index 0: ", indices.shape, " vs. ", values.shape);
  outputs[0] = x;
  if (x.size() == 0) return;

  const int64_t rows = x.shape[0];
  const int64_t width = x.size() / rows;
  for (int64_t i = 0; i < indices.size(); ++i) {
    T* to = x.as<T>() + (indices.as<int32_t>()[i] % rows + rows) % rows * width;
    const T* from = values.as<T>() + i * width;
    if constexpr (std::is_same_v<Function, Overwrite>) {
      std::memmove(to, from, width * sizeof(T));
    } else {
      std::transform(to, to + width, from, to, Combined<Function, T>);
    }
  }
  executor::HeldWeight::NoteWrite(x.data, x.bytes());
  KnownBuffers::ForgetMagnitudes();
}

template <typename Function, typename T>
Operator MakeWriter(const tf::Attributes& /*attributes*/) {
  return WriteRows<Function, T>;
}

// A kernel's priority also draws its op to that device, and there it would write to a copy.
bool MayRunOnGpu(const char* op) {
  const tf::Status status;
  const std::shared_ptr<tf::TF_Buffer> kernels(tf::TF_GetRegisteredKernelsForOp(op, status.get()),
                                               tf::TF_DeleteBuffer);
  status.ThrowIfFailed();
  const std::string_view list(static_cast<const char*>(kernels->data), kernels->length);
  // The field of a KernelDef that names its device.
  return list.find("\x12\x03GPU") != std::string_view::npos &&
         (access("/dev/nvidiactl", F_OK) == 0 || access("/dev/kfd", F_OK) == 0 ||
          access("/dev/dxg", F_OK) == 0);
}

template <typename Function>
void Replace(const char* op) {
  if (MayRunOnGpu(op)) {
    all_replaced = false;
    return;
  }
  RegisterKernel<MakeWriter<Function, float>>(op, DType::kFloat, kAboveStock);
  RegisterKernel<MakeWriter<Function, BFloat16>>(op, DType::kBFloat16, kAboveStock);
  RegisterKernel<MakeWriter<Function, Half>>(op, DType::kHalf, kAboveStock);
  // Unsigned integers wrap round.
  RegisterKernel<MakeWriter<Function, uint8_t>>(op, DType::kInt8, kAboveStock);
  RegisterKernel<MakeWriter<Function, uint8_t>>(op, DType::kUInt8, kAboveStock);
  RegisterKernel<MakeWriter<Function, uint32_t>>(op, DType::kInt32, kAboveStock);
  RegisterKernel<MakeWriter<Function, uint64_t>>(op, DType::kInt64, kAboveStock);
  if constexpr (std::is_same_v<Function, Overwrite>)
    RegisterKernel<MakeWriter<Function, bool>>(op, DType::kBool, kAboveStock);
}

}  // namespace

bool InPlaceOpsReportWrites() { return all_replaced; }

void RegisterInPlaceKernels() {
  Replace<Overwrite>("InplaceUpdate");
  Replace<std::plus<>>("InplaceAdd");
  Replace<std::minus<>>("InplaceSub");
}

}  // namespace zentf::tf_ops
