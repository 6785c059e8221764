// Memory for tensors, packed weights and scratch. Everything is aligned to a cache line, and a
// failed allocation throws std::bad_alloc.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace zentf {

inline constexpr int64_t kCacheLine = 64;

// Activations come from bounded pools, so a call reuses the pages of the call before it. There is
// one for each thread that is running a program, up to this many. Further threads share them.
inline constexpr int kPools = 256;

std::shared_ptr<void> AllocateActivation(size_t bytes, int pool = 0);

// How much of each pool the calls of one program have used. When it goes, so do the free pages
// that no other program has used, in the pools that are idle.
class Footprint {
 public:
  Footprint();
  ~Footprint();
  Footprint(const Footprint&) = delete;
  Footprint& operator=(const Footprint&) = delete;

  void Note(int pool, size_t reach);

 private:
  std::array<std::atomic<size_t>, kPools> reaches_ = {};
};

// A pool that no other thread is using, while there is one. A buffer that another core has just
// freed would have to be fetched from that core's cache before it could be written.
//
// A thread that has no stack for scratch memory gets the pool's, and returns it when the lease
// ends. So the host's threads, of which there may be thousands, keep nothing between calls.
class PoolLease {
 public:
  // `footprint` may be null. `budget` is the number of threads that the process may keep busy.
  // Shards start at different pools, so as not to contend for the same.
  explicit PoolLease(Footprint* footprint, int budget = 1, int first_choice = 0);
  ~PoolLease();
  PoolLease(const PoolLease&) = delete;
  PoolLease& operator=(const PoolLease&) = delete;

  int pool() const { return pool_; }

 private:
  Footprint* footprint_;
  int pool_;
  bool lends_stack_;
};

// Long-lived memory on huge pages, kept apart so that it does not fragment the activations' pool.
std::shared_ptr<void> AllocateWeights(size_t bytes);

// Bytes that are allocated and not yet freed.
size_t LiveActivationBytes();
size_t LiveWeightBytes();

// Memory for the length of a scope. It comes from a small stack that only this thread is using,
// which takes no lock and stays in the cache, or from `pool` if it does not fit there.
class ScratchBytes {
 public:
  explicit ScratchBytes(size_t bytes, int pool = 0);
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
  explicit ScratchOf(int64_t count, int pool = 0) : ScratchBytes(count * sizeof(T), pool) {}

  T* data() const { return static_cast<T*>(data_); }
};

using Scratch = ScratchOf<float>;

}  // namespace zentf
