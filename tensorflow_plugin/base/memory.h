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

// Long-lived memory on huge pages, kept apart so that it does not fragment the activations' pool.
std::shared_ptr<void> AllocateWeights(size_t bytes);

// Gives every idle page of both pools back to the operating system.
void TrimMemory();

// Bytes that are allocated and not yet freed.
size_t LiveActivationBytes();
size_t LiveWeightBytes();

// Floats for the length of a scope. They come from a small stack that belongs to the thread, which
// takes no lock and stays in that core's cache, or from the pool if they do not fit there.
class Scratch {
 public:
  explicit Scratch(int64_t floats);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  float* data() const { return data_; }

 private:
  float* data_ = nullptr;
  size_t stack_bytes_ = 0;
  std::shared_ptr<void> overflow_;
};

}  // namespace zentf
