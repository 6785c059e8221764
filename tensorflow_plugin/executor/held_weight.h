// How we know that a weight is still the one from which something was derived.
//
// While we hold a variable's buffer, TensorFlow writes every update to a new one and cannot reuse
// the address. So an equal address proves equal contents, with two exceptions. Memory that
// TensorFlow has only borrowed is compared with a snapshot, and the ops that write in place report
// their writes.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "tensorflow_plugin/executor/executable.h"

namespace zentf::executor {

// What only the owner of an input's memory can tell. The defaults suit tensors that we allocated.
struct Lender {
  // Whether someone may write to it unseen.
  bool (*may_change)(const Tensor&) = [](const Tensor&) { return false; };
  // Whether this tensor is all that keeps it alive, so that no call can bring it again.
  bool (*is_abandoned)(const Tensor&) = [](const Tensor& tensor) {
    return tensor.owner.use_count() == 1;
  };
};

class HeldWeight : public std::enable_shared_from_this<HeldWeight> {
 public:
  // The whole process holds each weight once.
  static std::shared_ptr<const HeldWeight> Of(const Tensor& tensor, const Lender& lender);

  // Call it after writing to memory that may be a weight's.
  static void NoteWrite(const void* data, size_t bytes);

  ~HeldWeight();

  Tensor Borrowed() const { return tensor_.Borrowed(); }
  bool Is(const Tensor& tensor) const;
  bool IsObsolete() const { return changed_ || lender_.is_abandoned(tensor_); }

 private:
  HeldWeight(Tensor tensor, const Lender& lender);

  const Tensor tensor_;
  const Lender lender_;
  std::vector<char> snapshot_;
  mutable std::atomic<bool> watched_;
  mutable std::atomic<bool> changed_ = false;
};

}  // namespace zentf::executor
