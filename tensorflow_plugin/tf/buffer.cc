#include "tensorflow_plugin/tf/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <new>
#include <typeinfo>
#include <unordered_map>
#include <utility>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "engine/base/log.h"
#include "tensorflow_plugin/tf/api.h"
#include "tensorflow_plugin/tf/status.h"

namespace zentf::tf {
namespace {

// tensorflow::TensorBuffer, and two of its subclasses.
struct Buffer {
  const std::type_info* const* virtual_table;  // Its type's information lies just before it.
  mutable std::atomic<int_fast32_t> references;
  void* data;

  bool Is(const char* name) const {
    return std::strstr(virtual_table[-1]->name(), name) != nullptr;
  }

  // Whether it has just so many references, and owns its memory or has it from `trusted`.
  bool IsExclusive(int holders = 1, Deallocator trusted = nullptr) const;

  // The second entry of the virtual table is the destructor that also frees the object.
  void Release() const {
    if (--references > 0) return;
    const auto destructor = reinterpret_cast<uintptr_t>(virtual_table[1]);
    reinterpret_cast<void (*)(const Buffer*)>(destructor)(this);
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

bool Buffer::IsExclusive(int holders, Deallocator trusted) const {
  if (references != holders) return false;
  if (Is("TF_ManagedBuffer")) {
    const auto& managed = *reinterpret_cast<const ManagedBuffer*>(this);
    return managed.owns_memory || (trusted != nullptr && managed.deallocator == trusted);
  }
  return Is("6BufferI");  // Buffer<T>, which TensorFlow allocates for an op's output.
}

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
  char* variable;
};
constexpr size_t kTensorOffsets[] = {40, 48};

// The start of a tensorflow::ResourceBase, such as a Var.
struct Resource {
  const std::type_info* const* virtual_table;
  std::atomic<int_fast32_t> references;

  bool IsVariable() const {
    return std::strcmp(virtual_table[-1]->name(), "N10tensorflow3VarE") == 0;
  }

  // The third entry of the virtual table tells the weak pointers, and the second frees the object.
  void Release() {
    if (--references > 0) return;
    for (const int entry : {2, 1}) {
      const auto function = reinterpret_cast<uintptr_t>(virtual_table[entry]);
      reinterpret_cast<void (*)(Resource*)>(function)(this);
    }
  }
};

// Where a Var has its flag copy_on_read_mode, and its mutex, which ends where the Tensor begins.
constexpr size_t kCopyOnReadOffset = 25;
constexpr size_t kMutexOffset = 32;

void* MutexOf(char* resource) {
  Require(reinterpret_cast<const Resource*>(resource)->IsVariable(),
          "Trying to access a resource that is not a variable");
  return resource + kMutexOffset;
}

Tensor& TensorOf(char* variable) {
  return *reinterpret_cast<Tensor*>(variable + kMutexOffset + mutex_bytes);
}

bool CopiesOnRead(const char* variable) {
  return __atomic_load_n(variable + kCopyOnReadOffset, __ATOMIC_ACQUIRE) != 0;
}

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

alignas(64) float scratch_data[16];
void KeepScratchData(void* /*data*/, size_t /*bytes*/, void* /*argument*/) {}

TF_Tensor* NewScratchTensor() {
  const int64_t size = std::ssize(scratch_data);
  return TF_NewTensor(static_cast<TF_DataType>(DType::kFloat), &size, 1, scratch_data,
                      sizeof(scratch_data), KeepScratchData, scratch_data + 1);
}

Dims ShapeOf(const TF_Tensor* tensor) {
  Dims shape(TF_NumDims(tensor));
  for (int axis = 0; axis < std::ssize(shape); ++axis) shape[axis] = TF_Dim(tensor, axis);
  return shape;
}

// A small TensorShape starts with its sizes, in 16 or 32 bits each. The bytes from there up to its
// type are left as they come, so assigning a value of the same shape may change them.
std::array<uint64_t, 2> UsedBitsOfShape(const void* stored, const Dims& shape) {
  constexpr size_t kTypeOffset = 13;
  std::array<uint8_t, 16> used = {};
  used.fill(UINT8_MAX);
  for (const size_t width : {2, 4}) {
    const size_t end = width * shape.size();
    bool has_these_sizes = end < kTypeOffset;
    for (size_t axis = 0; has_these_sizes && axis < shape.size(); ++axis) {
      uint32_t size = 0;
      std::memcpy(&size, static_cast<const char*>(stored) + axis * width, width);
      has_these_sizes = size == shape[axis];
    }
    if (!has_these_sizes) continue;
    std::fill(used.begin() + static_cast<int64_t>(end), used.begin() + kTypeOffset, 0);
    break;
  }
  return std::bit_cast<std::array<uint64_t, 2>>(used);
}

// The C API makes a second handle on a buffer only by a cast, here to the same type and shape. If
// that fails, the handle is one on the scratch data.
TF_Tensor* NewHandleOn(const TF_Tensor* tensor) {
  const Dims shape = ShapeOf(tensor);
  const Status status;
  TF_Tensor* handle = NewScratchTensor();
  TF_TensorBitcastFrom(tensor, TF_TensorType(tensor), handle, shape.data(),
                       static_cast<int>(shape.size()), status.get());
  return handle;
}

// The virtual table of every TF_Tensor's Interface.
const void* InterfaceTable() {
  static const void* const table = [] {
    const std::shared_ptr<TF_Tensor> scratch(NewScratchTensor(), TF_DeleteTensor);
    return InterfaceOf(scratch.get())->virtual_table;
  }();
  return table;
}

bool ProveLayout() {
  TF_Tensor* tensor = NewScratchTensor();
  if (tensor == nullptr) return false;
  const Interface* interface = InterfaceOf(tensor);
  const auto* buffer = IsMapped(interface)
                           ? reinterpret_cast<const ManagedBuffer*>(interface->tensor.buffer)
                           : nullptr;
  const bool proved = IsMapped(buffer) && buffer->base.data == scratch_data &&
                      buffer->base.references == 1 && buffer->deallocator == KeepScratchData &&
                      buffer->argument == scratch_data + 1 && !buffer->owns_memory &&
                      IsMapped(buffer->base.virtual_table[-1]) &&
                      buffer->base.Is("TF_ManagedBuffer");
  TF_DeleteTensor(tensor);
  if (!proved) {
    Log(LogLevel::kWarning,
        "this TensorFlow lays tensors out in a new way, so each call checks all its weights "
        "for changes");
  }
  return proved;
}

// tf.constant, and so set_weights, copies an array and lends the copy, which nobody else can reach.
bool LendsPrivateArray(const ManagedBuffer& buffer) {
  const auto* array = static_cast<const Array*>(buffer.argument);
  return IsMapped(array) && array->data == buffer.base.data && array->references == 1 &&
         array->base == nullptr;
}

// These two need the variable's lock.
TF_Tensor* NewHandleOnValueOf(char* variable, TF_DataType dtype) {
  // A TF_Tensor that only looks at the variable's Tensor, and counts no reference.
  const Interface interface = {InterfaceTable(), TensorOf(variable)};
  const Interface* const pointer = &interface;
  const auto* view = reinterpret_cast<const TF_Tensor*>(&pointer);
  Require(TF_TensorType(view) == dtype, "Trying to access variable with wrong dtype. Expected ",
          NameOf(static_cast<DType>(dtype)));
  Require(IsPlain(static_cast<DType>(dtype)), "A region cannot gather from a table of this type");
  if (interface.tensor.buffer != nullptr) return NewHandleOn(view);
  // An empty tensor may have no buffer, but the C API needs one.
  const Dims shape = ShapeOf(view);
  Require(Product(shape) == 0, "Trying to access a variable that has no value");
  return TF_NewTensor(dtype, shape.data(), static_cast<int>(shape.size()), scratch_data, 0,
                      KeepScratchData, nullptr);
}

void SetBuffer(char* variable, const Buffer* buffer) {
  ++buffer->references;
  // A VariableWatch reads this pointer without the lock.
  __atomic_exchange_n(&TensorOf(variable).buffer, buffer, __ATOMIC_RELEASE)->Release();
}

struct SharedHandles {
  std::mutex mutex;
  std::unordered_map<const Buffer*, std::weak_ptr<TF_Tensor>> by_buffer;
};

SharedHandles& GetSharedHandles() {
  static SharedHandles& handles = *new SharedHandles;  // Kernels may outlive static objects.
  return handles;
}

void DeleteSharedHandle(TF_Tensor* handle) {
  {
    SharedHandles& handles = GetSharedHandles();
    const std::scoped_lock lock(handles.mutex);
    const auto entry = handles.by_buffer.find(InterfaceOf(handle)->tensor.buffer);
    if (entry != handles.by_buffer.end() && entry->second.expired()) handles.by_buffer.erase(entry);
  }
  TF_DeleteTensor(handle);
}

}  // namespace

bool LayoutIsKnown() {
  static const bool known = ProveLayout();
  return known;
}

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

std::array<const std::atomic<int_fast32_t>*, 2> ReferenceCountsOf(const TF_Tensor* tensor) {
  const Buffer* buffer = LayoutIsKnown() ? InterfaceOf(tensor)->tensor.buffer : nullptr;
  if (buffer == nullptr) return {};
  const Buffer* whole =
      buffer->Is("SubBuffer") ? reinterpret_cast<const SubBuffer*>(buffer)->root : nullptr;
  return {&buffer->references, whole != nullptr && IsMapped(whole) ? &whole->references : nullptr};
}

std::shared_ptr<TF_Tensor> SharedHandleOn(const TF_Tensor* tensor) {
  const Buffer* buffer = LayoutIsKnown() ? InterfaceOf(tensor)->tensor.buffer : nullptr;
  if (buffer == nullptr) return nullptr;
  std::shared_ptr<TF_Tensor> fresh(NewHandleOn(tensor), DeleteSharedHandle);
  if (InterfaceOf(fresh.get())->tensor.buffer != buffer) return nullptr;

  SharedHandles& handles = GetSharedHandles();
  const std::scoped_lock lock(handles.mutex);
  std::weak_ptr<TF_Tensor>& entry = handles.by_buffer[buffer];
  if (std::shared_ptr<TF_Tensor> known = entry.lock()) return known;
  entry = fresh;
  return fresh;
}

VariableLoan::VariableLoan(VariableLoan&& other) noexcept
    : data_(other.data_),
      buffer_(std::exchange(other.buffer_, nullptr)),
      mutex_(std::exchange(other.mutex_, nullptr)) {}

VariableLoan::~VariableLoan() {
  if (mutex_ != nullptr) UnlockShared(mutex_);
  if (buffer_ != nullptr) static_cast<const Buffer*>(buffer_)->Release();
}

std::optional<VariableWatch> VariableWatch::Of(const TF_Tensor* handle, const TF_Tensor* value) {
  const auto* resource = static_cast<const ResourceHandle*>(TF_TensorData(handle));
  if (!LayoutIsKnown() || !IsMapped(resource) || resource->variable == nullptr) return std::nullopt;
  const Buffer* buffer = InterfaceOf(value)->tensor.buffer;
  for (const size_t offset : kTensorOffsets) {
    const auto* tensor = reinterpret_cast<const Tensor*>(resource->variable + offset);
    if (buffer == nullptr || !IsMapped(tensor)) break;
    VariableWatch watch;
    watch.variable_ = resource->variable;
    watch.tensor_ = reinterpret_cast<const uint64_t*>(tensor);
    for (int i = 0; i <= kBufferWord; ++i) watch.seen_[i] = watch.Word(i);
    if (watch.seen_[kBufferWord] != reinterpret_cast<uintptr_t>(buffer)) continue;
    watch.used_ = UsedBitsOfShape(watch.seen_.data(), ShapeOf(value));
    return watch;
  }
  return std::nullopt;
}

bool VariableWatch::IsInCopyOnReadMode() const { return CopiesOnRead(variable_); }

bool VariableWatch::CanBorrow() { return LockShared != nullptr; }

VariableLoan VariableWatch::Borrow() const {
  VariableLoan loan;
  LockShared(loan.mutex_ = variable_ + kMutexOffset);
  const auto* buffer = reinterpret_cast<const Buffer*>(Word(kBufferWord));
  if (buffer == nullptr || !HasSameShape()) return loan;
  loan.data_ = buffer->data;
  if (!CopiesOnRead(variable_)) {
    ++buffer->references;
    loan.buffer_ = buffer;
    UnlockShared(std::exchange(loan.mutex_, nullptr));
  }
  return loan;
}

bool VariableAccess::IsSupported() {
  // The C API cannot make a variable on which to prove the layout.
  constexpr int kLastReleaseWithKnownVariables = 22;
  static const bool supported = LookupResource != nullptr && LockShared != nullptr &&
                                Release() <= kLastReleaseWithKnownVariables && LayoutIsKnown();
  return supported;
}

VariableAccess::VariableAccess(TF_OpKernelContext* context, const TF_Tensor* handle)
    : context_(context) {
  Require(IsSupported(), "The graph was rewritten for another release of TensorFlow");
  // The handle of an eager variable points to it. Those of sessions and compiled calls name it.
  const auto* resource_handle = static_cast<const ResourceHandle*>(TF_TensorData(handle));
  variable_ = resource_handle->variable;
  if (variable_ == nullptr) {
    const Status status;
    new (status.get()) AbslStatus(LookupResource(context, resource_handle, &variable_));
    if (!status.ok()) TF_OpKernelContext_Failure(context, status.get());
    status.ThrowIfFailed();
    counted_ = true;
  }
}

VariableAccess::~VariableAccess() {
  if (unlock_ != nullptr) unlock_(variable_ + kMutexOffset);
  if (counted_) reinterpret_cast<Resource*>(variable_)->Release();
}

TF_Tensor* VariableAccess::Read(TF_DataType dtype) {
  LockShared(MutexOf(variable_));
  unlock_ = UnlockShared;
  TF_Tensor* value = NewHandleOnValueOf(variable_, dtype);
  if (!CopiesOnRead(variable_)) std::exchange(unlock_, nullptr)(variable_ + kMutexOffset);
  return value;
}

TF_Tensor* VariableAccess::Update(TF_DataType dtype, CopyFunction copy) {
  using Handle = std::unique_ptr<TF_Tensor, decltype(TF_DeleteTensor)>;
  Lock(MutexOf(variable_));
  unlock_ = Unlock;
  const Buffer* buffer = TensorOf(variable_).buffer;
  if (!CopiesOnRead(variable_) && buffer != nullptr && !buffer->IsExclusive()) {
    const Handle shared(NewHandleOnValueOf(variable_, dtype), TF_DeleteTensor);
    const Dims shape = ShapeOf(shared.get());
    const Status status;
    const Handle own(TF_AllocateTemp(context_, dtype, shape.data(), static_cast<int>(shape.size()),
                                     nullptr, status.get()),
                     TF_DeleteTensor);
    status.ThrowIfFailed();
    if (const Buffer* fresh = InterfaceOf(own.get())->tensor.buffer) {  // Null if it is empty.
      const auto element = static_cast<int64_t>(SizeOf(static_cast<DType>(dtype)));
      copy(fresh->data, buffer->data, Product(shape) * element);
      SetBuffer(variable_, fresh);
    }
  }
  __atomic_store_n(variable_ + kCopyOnReadOffset, 1, __ATOMIC_RELEASE);
  return NewHandleOnValueOf(variable_, dtype);
}

VariableLock::VariableLock(const char* variable) : variable_(const_cast<char*>(variable)) {
  Lock(variable_ + kMutexOffset);
}

VariableLock::~VariableLock() { Unlock(variable_ + kMutexOffset); }

void* VariableLock::data() const {
  const Buffer* buffer = TensorOf(variable_).buffer;
  return buffer != nullptr && !CopiesOnRead(variable_) ? buffer->data : nullptr;
}

bool VariableLock::IsExclusive(int our_references, Deallocator trusted) const {
  return TensorOf(variable_).buffer->IsExclusive(1 + our_references, trusted);
}

TF_Tensor* VariableLock::NewHandleOnValue(TF_DataType dtype) const {
  return NewHandleOnValueOf(variable_, dtype);
}

void VariableLock::Replace(const TF_Tensor* value) const {
  SetBuffer(variable_, InterfaceOf(value)->tensor.buffer);
}

}  // namespace zentf::tf
