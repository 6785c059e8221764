#include "tensorflow_plugin/base/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <new>

#include "tensorflow_plugin/base/allocator_hook.h"
#include "tensorflow_plugin/base/arena.h"
#include "tensorflow_plugin/base/dims.h"

namespace zentf {
namespace {

// Enough for the activations of large batches; a rare giant is given back at once.
constexpr size_t kIdleActivationBytes = size_t{1} << 30;

// malloc serves these from a cache of the thread's own, without a lock or a page fault.
constexpr size_t kSmallBytes = 4096;

// Tasks size their scratch for L2, so this rarely overflows.
constexpr size_t kStackBytes = 2 * kHugePage;

struct Arenas {
  Arena activations{kIdleActivationBytes};
  Arena weights{0};
};

Arenas& GetArenas() {
  static Arenas& arenas = []() -> Arenas& {
    const auto lock = [] { std::lock(arenas.activations.mutex(), arenas.weights.mutex()); };
    const auto unlock = [] {
      arenas.activations.mutex().unlock();
      arenas.weights.mutex().unlock();
    };
    auto* made = new Arenas;  // Never freed: TensorFlow may drop tensors while the process exits.
    pthread_atfork(lock, unlock, unlock);
    return *made;
  }();
  return arenas;
}

size_t WholeLines(size_t bytes) {
  if (bytes > size_t{1} << 56) throw std::bad_alloc();
  return RoundUp(static_cast<int64_t>(bytes), kCacheLine);
}

#if defined(__SANITIZE_ADDRESS__)
// AddressSanitizer sees only the bounds of what malloc gives.
std::shared_ptr<void> AllocateExactly(size_t bytes) {
  constexpr std::align_val_t kAlignment{kCacheLine};
  if (bytes > size_t{1} << 39) throw std::bad_alloc();  // It would end the process instead.
  return {operator new(bytes, kAlignment), [](void* data) { operator delete(data, kAlignment); }};
}
constexpr Allocator kDefaultAllocator = AllocateExactly;
#else
constexpr Allocator kDefaultAllocator = nullptr;
#endif

Allocator replacement = kDefaultAllocator;

std::shared_ptr<void> AllocateFrom(Arena& arena, size_t bytes) {
  if (replacement != nullptr) return replacement(bytes);
  if (bytes <= kSmallBytes) {
    // Aligned by hand, in one piece with the reference count: aligned malloc is several times
    // slower.
    auto block = std::make_shared_for_overwrite<char[]>(WholeLines(bytes) + kCacheLine);
    char* data = block.get() + (kCacheLine - reinterpret_cast<uintptr_t>(block.get()) % kCacheLine);
    return {std::move(block), data};
  }
  bytes = WholeLines(bytes);
  return {arena.Allocate(bytes), [&arena, bytes](char* data) { arena.Free(data, bytes); }};
}

struct Stack {
  char* base = nullptr;
  size_t used = 0;

  ~Stack() {
    if (base != nullptr) munmap(base, kStackBytes);
  }
};

thread_local Stack stack;

}  // namespace

void UseAllocator(Allocator allocator) {
  replacement = allocator != nullptr ? allocator : kDefaultAllocator;
}

std::shared_ptr<void> AllocateActivation(size_t bytes) {
  return AllocateFrom(GetArenas().activations, bytes);
}

std::shared_ptr<void> AllocateWeights(size_t bytes) {
  return AllocateFrom(GetArenas().weights, bytes);
}

void TrimMemory() {
  GetArenas().activations.Trim();
  GetArenas().weights.Trim();
}

size_t LiveActivationBytes() { return GetArenas().activations.live_bytes(); }
size_t LiveWeightBytes() { return GetArenas().weights.live_bytes(); }

ScratchBytes::ScratchBytes(size_t bytes) {
  if (bytes == 0) return;
  Stack& own = stack;
  if (replacement != nullptr || own.used + WholeLines(bytes) > kStackBytes) {
    overflow_ = AllocateActivation(bytes);
    data_ = overflow_.get();
    return;
  }
  if (own.base == nullptr) own.base = MapHugePages(kStackBytes);
  data_ = own.base + own.used;
  own.used += stack_bytes_ = WholeLines(bytes);
}

ScratchBytes::~ScratchBytes() {
  if (stack_bytes_ > 0) stack.used -= stack_bytes_;
}

}  // namespace zentf
