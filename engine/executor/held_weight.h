// How we know that a weight is still the one from which something was derived.
//
// A host may vouch for that with a WeightKey. The rest of this is for one that gives no key, as
// TensorFlow does not. While we hold a variable's buffer, TensorFlow writes an ordinary update to a
// new buffer and cannot reuse the address. So a new address shows such an update. Some writes do go
// to the buffer that we hold. InplaceUpdate, InplaceAdd and InplaceSub report theirs. For the
// others we keep checksums, and compare the whole weight at each call for as long as there is
// reason to expect a write:
//
// - The memory is borrowed. TensorFlow adopts an aligned NumPy array, whose owner can still write.
// - The buffer has more references than we can account for. One may be a DLPack view, the array
//   of Tensor._numpy(), a TF_Tensor of the host program or a TF1 reference variable.
// - We have only just taken hold of it. A scatter first makes sure that the variable has its buffer
//   to itself, and only then takes the lock and writes. If DisableCopyOnRead and a read come in
//   between, we get the buffer that is about to be written. TensorFlow leaves no trace of a scatter
//   that is under way, so we give it time to end.
// - A write to this memory has been found lately.
//
// Each reason is followed by one last comparison, at the first call after it has ended. All other
// calls compare a sample, which shows a write to the whole weight at once, and a window that moves
// on, which finds any write within a bounded number of calls.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <span>

#include "engine/executor/arguments.h"
#include "engine/executor/checksums.h"
#include "engine/executor/executable.h"
#include "engine/executor/host_memory.h"

namespace zentf::executor {

class HeldWeight : public std::enable_shared_from_this<HeldWeight> {
 public:
  using Clock = std::chrono::steady_clock;

  // The call for which weights are checked.
  struct Call {
    const Context& context;
    std::span<const Tensor> inputs;
    uint64_t round;  // Counts the calls, and so moves the window.
    Clock::time_point now = Clock::now();
  };

  // The whole process holds each weight once. Find gives null if this one is not held.
  static std::shared_ptr<const HeldWeight> Of(const Context& context, const Tensor& tensor,
                                              const HostMemory& host, WeightKey key = {});
  static std::shared_ptr<const HeldWeight> Find(const Tensor& tensor, WeightKey key = {});

  // Makes the weights that have the key's id and another version obsolete.
  static void NoteVersion(WeightKey key);
  static void NoteGone(uint64_t id);  // The same for all its versions.

  // Call it after writing to memory that may be a weight's.
  static void NoteWrite(const void* data, size_t bytes);

  ~HeldWeight();

  Tensor Borrowed() const { return tensor_.Borrowed(); }

  // Whether `tensor` is this weight, as far as is known. It reads none of the elements.
  bool Is(const Tensor& tensor, WeightKey key = {}) const;
  bool IsObsolete() const { return changed_ || host_.is_abandoned(tensor_); }

  // Looks for a write, and gives false if there has been one. `input` is the one of the call's that
  // brings this weight. Prefetch asks for the cache lines that Check will read.
  bool Check(const Call& call, const Tensor& input) const;
  void Prefetch() const;

 private:
  HeldWeight(const Context& context, const Tensor& tensor, const HostMemory& host, WeightKey key);

  bool HasUnknownReferences(const Call& call, const Tensor& input) const;
  bool ReferencesComeAndGo(Clock::time_point now) const;

  const Tensor tensor_;
  const WeightKey key_;
  const HostMemory::Counters counters_;
  const Checksums checksums_;  // Of nothing, if the key has a version.
  mutable std::atomic<bool> changed_ = false;

  // The reasons to compare all of it.
  mutable std::atomic<bool> borrowed_;
  mutable std::atomic<bool> had_unknown_references_ = false;
  mutable std::atomic<bool> settled_ = false;
  const Clock::time_point settles_at_;

  // How often in a row unknown references have gone again and left no write, and when they last
  // did.
  mutable std::atomic<int> false_alarms_ = 0;
  mutable std::atomic<Clock::time_point> last_false_alarm_ = Clock::time_point();

  const HostMemory host_;
};

}  // namespace zentf::executor
