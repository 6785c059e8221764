// What the C API does not tell about a tensor's memory. This is the one place that reads
// TensorFlow's private layout. It proves that on a scratch tensor first, and without the proof
// assumes the worst.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "engine/base/function_ref.h"
#include "tensorflow_plugin/tf/types.h"

namespace zentf::tf {

using Deallocator = void (*)(void* data, size_t bytes, void* argument);

bool LayoutIsKnown();

// Whether TensorFlow has only borrowed the memory, as it does an aligned NumPy array, and its owner
// may still write to it. Memory that `trusted` frees is known not to change.
bool MayChangeUnseen(const TF_Tensor* tensor, Deallocator trusted);

// Whether nothing but this handle refers to the memory.
bool IsLastReference(const TF_Tensor* tensor);

// The reference counts of the tensor's buffer and, if that is a slice, of the whole buffer. Null
// where there is none or the layout is not known.
std::array<const std::atomic<int_fast32_t>*, 2> ReferenceCountsOf(const TF_Tensor* tensor);

// The process's one lasting handle on the tensor's buffer. However many hold it, the buffer counts
// one reference. Null if the layout is not known or the tensor is empty.
std::shared_ptr<TF_Tensor> SharedHandleOn(const TF_Tensor* tensor);

// Keeps a variable's buffer valid for one call, on one thread.
//
// A variable in the usual copy-on-write mode gives a reference, as it does to a read, so an update
// that meets the call goes to a copy. A sparse update puts a variable in copy-on-read mode, in
// which it must not give one. Then the loan holds the variable's mutex as a reader, as
// ResourceGather does.
class VariableLoan {
 public:
  VariableLoan() = default;
  VariableLoan(VariableLoan&& other) noexcept;
  ~VariableLoan();

  // Null if nothing is lent.
  void* data() const { return data_; }

  // Whether a scatter may write to the buffer during the loan.
  bool may_be_written() const { return mutex_ != nullptr; }

 private:
  friend class VariableWatch;

  void* data_ = nullptr;
  const void* buffer_ = nullptr;
  void* mutex_ = nullptr;
};

// A variable's mutex, held as a writer, so that nobody can start to read it.
// VariableAccess::IsSupported must hold.
class VariableLock {
 public:
  explicit VariableLock(const char* variable);  // From a VariableWatch or a VariableAccess.
  ~VariableLock();
  VariableLock(const VariableLock&) = delete;
  VariableLock& operator=(const VariableLock&) = delete;

  // Null if it has no elements, or is in copy-on-read mode, in which its buffer must not be held.
  void* data() const;

  // Whether a write would go unseen: the buffer has no references but the variable's and so many of
  // ours, and nobody else owns the memory. Memory that `trusted` frees is ours.
  bool IsExclusive(int our_references, Deallocator trusted) const;

  TF_Tensor* NewHandleOnValue(TF_DataType dtype) const;

  // Gives the variable the buffer of this tensor, which has its type and shape.
  void Replace(const TF_Tensor* value) const;

 private:
  char* variable_;
};

// Looks at the shape and the buffer that a variable has now. The handle must outlive it.
class VariableWatch {
 public:
  // None unless the variable has this very value, which also proves where it keeps one.
  static std::optional<VariableWatch> Of(const TF_Tensor* handle, const TF_Tensor* value);

  // An equal address means the same buffer only while the value that it was made from is held.
  bool IsUnchanged() const { return HasSameShape() && Word(kBufferWord) == seen_[kBufferWord]; }
  bool HasSameShape() const {
    return ((Word(0) ^ seen_[0]) & used_[0]) == 0 && ((Word(1) ^ seen_[1]) & used_[1]) == 0 &&
           Word(2) == seen_[2];
  }

  // Whether a sparse update would write to the buffer, even though it has other references.
  bool IsInCopyOnReadMode() const;

  // Lends whatever buffer the variable has now, unless its shape has changed. A thread that takes
  // several loans must take one for each variable, in the order of their addresses, as TensorFlow
  // takes its locks.
  static bool CanBorrow();
  VariableLoan Borrow() const;
  const char* address() const { return variable_; }

 private:
  static constexpr int kBufferWord = 3;

  // Another thread may be writing it.
  uint64_t Word(int index) const { return __atomic_load_n(tensor_ + index, __ATOMIC_RELAXED); }

  char* variable_ = nullptr;
  const uint64_t* tensor_ = nullptr;
  std::array<uint64_t, 4> seen_ = {};
  std::array<uint64_t, 2> used_ = {};  // The bits of the first two words that say anything.
};

// Reads or updates a variable for a kernel that has its handle. The handle's input must outlive it.
// Call Read or Update once. Each gives a new handle on the value, or throws InvalidArgument if the
// variable has no value of this type.
class VariableAccess {
 public:
  // Whether this TensorFlow is one whose variables we can find and read.
  static bool IsSupported();

  // If the handle names no variable, this fails the kernel with TensorFlow's own error and throws.
  VariableAccess(TF_OpKernelContext* context, const TF_Tensor* handle);
  ~VariableAccess();
  VariableAccess(const VariableAccess&) = delete;
  VariableAccess& operator=(const VariableAccess&) = delete;

  // Unlike TensorFlow's ops, this neither copies the value nor changes the variable's mode. In
  // copy-on-read mode it holds the variable's mutex as a reader for as long as this object lives,
  // as a VariableLoan does. A thread must read each variable once, in the order of their addresses.
  TF_Tensor* Read(TF_DataType dtype);

  // Prepares for a write in place, as TensorFlow's sparse ops do: it puts the variable in
  // copy-on-read mode, after moving it to a copy of its buffer if others can see that. It holds the
  // variable's mutex as a writer for as long as this object lives.
  using CopyFunction = FunctionRef<void(void* target, const void* source, int64_t bytes)>;
  TF_Tensor* Update(TF_DataType dtype, CopyFunction copy);

  const char* address() const { return variable_; }

 private:
  TF_OpKernelContext* context_;
  char* variable_ = nullptr;
  bool counted_ = false;             // We have a reference of our own to the variable.
  void (*unlock_)(void*) = nullptr;  // Null unless we hold the mutex.
};

}  // namespace zentf::tf
