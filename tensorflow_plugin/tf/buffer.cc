#include "tensorflow_plugin/tf/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <typeinfo>

#include "tensorflow_plugin/base/dtype.h"
#include "tensorflow_plugin/base/log.h"
#include "tensorflow_plugin/tf/api.h"

namespace zentf::tf {
namespace {

// tensorflow::TensorBuffer, and two of its subclasses.
struct Buffer {
  const std::type_info* const* virtual_table;  // Its type's information lies just before it.
  std::atomic<int_fast32_t> references;
  void* data;

  bool Is(const char* name) const {
    return std::strstr(virtual_table[-1]->name(), name) != nullptr;
  }
};

struct SubBuffer {
  Buffer base;
  const Buffer* root;
};

struct ManagedBuffer {
  Buffer base;
  size_t bytes;
  Deallocator deallocator;
  void* argument;
  bool owns_memory;
};

// tensorflow::Tensor.
struct Tensor {
  char shape[24];
  const Buffer* buffer;
};

// What a TF_Tensor points to: tensorflow::TensorInterface.
struct Interface {
  const void* virtual_table;
  Tensor tensor;
};

// tensorflow::ResourceHandle, and where its Var has a Tensor: since release 2.19, and before it.
struct ResourceHandle {
  char names_and_shapes[192];
  const char* variable;
};
constexpr size_t kTensorOffsets[] = {40, 48};

// The start of a PyArrayObject, in NumPy 1 and 2.
struct Array {
  intptr_t references;
  const void* type;
  const void* data;
  int rank;
  const void *sizes, *strides, *base;
};

template <typename T>
bool IsMapped(const T* object) {
  const auto address = reinterpret_cast<uintptr_t>(object);
  const uintptr_t into_page = address % getpagesize();
  return address % alignof(T) == 0 &&
         msync(reinterpret_cast<void*>(address - into_page), into_page + sizeof(T), MS_ASYNC) == 0;
}

const Interface* InterfaceOf(const TF_Tensor* tensor) {
  return *reinterpret_cast<const Interface* const*>(tensor);
}

bool ProveLayout() {
  alignas(64) static float data[16];
  const int64_t size = std::ssize(data);
  const Deallocator keep = [](void*, size_t, void*) {};
  TF_Tensor* tensor = TF_NewTensor(static_cast<TF_DataType>(DType::kFloat), &size, 1, data,
                                   sizeof(data), keep, data + 1);
  const Interface* interface = InterfaceOf(tensor);
  const auto* buffer = IsMapped(interface)
                           ? reinterpret_cast<const ManagedBuffer*>(interface->tensor.buffer)
                           : nullptr;
  const bool proved =
      IsMapped(buffer) && buffer->base.data == data && buffer->base.references == 1 &&
      buffer->deallocator == keep && buffer->argument == data + 1 && !buffer->owns_memory &&
      IsMapped(buffer->base.virtual_table[-1]) && buffer->base.Is("TF_ManagedBuffer");
  TF_DeleteTensor(tensor);
  if (!proved) {
    Log(LogLevel::kWarning,
        "this TensorFlow lays tensors out in a new way, so weights are compared with a copy at "
        "each call");
  }
  return proved;
}

bool LayoutIsKnown() {
  static const bool known = ProveLayout();
  return known;
}

// tf.constant, and so set_weights, copies an array and lends the copy, which nobody else can reach.
bool LendsPrivateArray(const ManagedBuffer& buffer) {
  const auto* array = static_cast<const Array*>(buffer.argument);
  return IsMapped(array) && array->data == buffer.base.data && array->references == 1 &&
         array->base == nullptr;
}

}  // namespace

bool MayChangeUnseen(const TF_Tensor* tensor, Deallocator trusted) {
  if (!LayoutIsKnown()) return true;
  const Buffer* buffer = InterfaceOf(tensor)->tensor.buffer;
  if (buffer == nullptr) return false;
  if (buffer->Is("SubBuffer")) buffer = reinterpret_cast<const SubBuffer*>(buffer)->root;
  if (!IsMapped(buffer) || buffer->Is("NumpyTensorBuffer")) return true;
  if (!buffer->Is("TF_ManagedBuffer")) return false;
  const auto& managed = *reinterpret_cast<const ManagedBuffer*>(buffer);
  return !managed.owns_memory && managed.deallocator != trusted && !LendsPrivateArray(managed);
}

bool IsLastReference(const TF_Tensor* tensor) {
  if (!LayoutIsKnown()) return true;
  const Buffer* buffer = InterfaceOf(tensor)->tensor.buffer;
  return buffer != nullptr && buffer->references == 1;
}

std::optional<VariableWatch> VariableWatch::Of(const TF_Tensor* handle, const TF_Tensor* value) {
  const auto* resource = static_cast<const ResourceHandle*>(TF_TensorData(handle));
  if (!LayoutIsKnown() || !IsMapped(resource) || resource->variable == nullptr) return std::nullopt;
  const Buffer* buffer = InterfaceOf(value)->tensor.buffer;
  for (const size_t offset : kTensorOffsets) {
    const auto* tensor = reinterpret_cast<const Tensor*>(resource->variable + offset);
    if (buffer == nullptr || !IsMapped(tensor)) break;
    const Tensor seen = *tensor;
    if (seen.buffer != buffer) continue;
    VariableWatch watch;
    watch.tensor_ = tensor;
    watch.seen_ = std::bit_cast<decltype(seen_)>(seen);
    return watch;
  }
  return std::nullopt;
}

}  // namespace zentf::tf
