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

// Activations come from bounded workspaces, so a call reuses the pages of the call before it. There
// is one for each thread that is running a program, up to this many. Further threads share them.
inline constexpr int kWorkspaces = 256;

std::shared_ptr<void> AllocateActivation(size_t bytes, int workspace = 0);

// How much of each workspace the calls of one program have used. When it goes, so do the free pages
// that no other program has used, in the workspaces that are idle.
class Footprint {
 public:
  Footprint();
  ~Footprint();
  Footprint(const Footprint&) = delete;
  Footprint& operator=(const Footprint&) = delete;

  void Note(int workspace, size_t reach);

 private:
  std::array<std::atomic<size_t>, kWorkspaces> reaches_ = {};
};

// A workspace that no other thread is using, while there is one. A buffer that another core has
// just freed would have to be fetched from that core's cache before it could be written.
//
// A thread that has no stack for scratch memory gets the workspace's, and returns it when the lease
// ends. So the host's threads, of which there may be thousands, keep nothing between calls.
class WorkspaceLease {
 public:
  // `footprint` may be null. `budget` is the number of threads that the process may keep busy.
  // Shards start at different workspaces, so as not to contend for the same.
  explicit WorkspaceLease(Footprint* footprint, int budget = 1, int first_choice = 0);
  ~WorkspaceLease();
  WorkspaceLease(const WorkspaceLease&) = delete;
  WorkspaceLease& operator=(const WorkspaceLease&) = delete;

  int workspace() const { return workspace_; }

 private:
  Footprint* footprint_;
  int workspace_;
  bool lends_stack_;
};

// Long-lived memory on huge pages, kept apart so that it does not fragment the activations'
// workspace.
std::shared_ptr<void> AllocateWeights(size_t bytes);

// For weights that lie elsewhere, as in a mapped file. They count among LiveWeightBytes() for as
// long as the result lives, which keeps `owner` alive.
std::shared_ptr<void> CountAsWeights(std::shared_ptr<const void> owner, size_t bytes);

// The pages of freed weights are otherwise kept for the next update.
void ReleaseIdleWeightPages();

// Bytes that are allocated and not yet freed.
size_t LiveActivationBytes();
size_t LiveWeightBytes();

// Memory for the length of a scope. It comes from a small stack that only this thread is using,
// which takes no lock and stays in the cache, or from `workspace` if it does not fit there.
class ScratchBytes {
 public:
  explicit ScratchBytes(size_t bytes, int workspace = 0);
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
  explicit ScratchOf(int64_t count, int workspace = 0)
      : ScratchBytes(count * sizeof(T), workspace) {}

  T* data() const { return static_cast<T*>(data_); }
};

using Scratch = ScratchOf<float>;

}  // namespace zentf
