// Memory for tensors, packed weights and scratch. Everything is aligned to a cache line, and a
// failed allocation throws std::bad_alloc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace zentf {

inline constexpr int64_t kCacheLine = 64;

// Activations come from a bounded pool, so a call reuses the pages of the call before it.
std::shared_ptr<void> AllocateActivation(size_t bytes);

// Gives this thread a pool that no other is using, while there is one. A buffer that another core
// has just freed would have to be fetched from that core's cache before it could be written.
class PoolLease {
 public:
  PoolLease();
  ~PoolLease();
  PoolLease(const PoolLease&) = delete;
  PoolLease& operator=(const PoolLease&) = delete;

 private:
  bool outermost_;
};

// Long-lived memory on huge pages, kept apart so that it does not fragment the activations' pool.
std::shared_ptr<void> AllocateWeights(size_t bytes);

// Gives every idle page of every pool back to the operating system.
void TrimMemory();

// Bytes that are allocated and not yet freed.
size_t LiveActivationBytes();
size_t LiveWeightBytes();

// Memory for the length of a scope. It comes from a small stack that belongs to the thread, which
// takes no lock and stays in that core's cache, or from the pool if it does not fit there.
class ScratchBytes {
 public:
  explicit ScratchBytes(size_t bytes);
  ~ScratchBytes();
  ScratchBytes(const ScratchBytes&) = delete;
  ScratchBytes& operator=(const ScratchBytes&) = delete;

 protected:
  void* data_ = nullptr;

 private:
  size_t stack_bytes_ = 0;
  std::shared_ptr<void> overflow_;
};

template <typename T>
class ScratchOf : ScratchBytes {
 public:
  explicit ScratchOf(int64_t count) : ScratchBytes(count * sizeof(T)) {}

  T* data() const { return static_cast<T*>(data_); }
};

using Scratch = ScratchOf<float>;

}  // namespace zentf
