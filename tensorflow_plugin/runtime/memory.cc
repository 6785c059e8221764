#include "tensorflow_plugin/runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <new>
#include <unordered_set>
#include <utility>

#include "tensorflow_plugin/base/dims.h"
#include "tensorflow_plugin/runtime/allocator_hook.h"
#include "tensorflow_plugin/runtime/arena.h"
#include "tensorflow_plugin/runtime/topology.h"

namespace zentf {
namespace {

// What one pool keeps between calls. Enough for the activations of large batches; a rare giant is
// given back at once.
constexpr size_t kIdleActivationBytes = size_t{1} << 30;

// All the pools together keep two such, or this much for each CPU if that is more.
constexpr size_t kIdleBytesPerCpu = size_t{128} << 20;

// malloc serves these from a cache of the thread's own, without a lock or a page fault.
constexpr size_t kSmallBytes = 4096;

// Tasks size their scratch for L2, so this rarely overflows.
constexpr size_t kStackBytes = 2 * kHugePage;

// Weights that change are packed again into the pages of the old ones.
constexpr size_t kIdleWeightBytes = size_t{64} << 20;

struct alignas(kCacheLine) Pool {
  Arena arena{kIdleActivationBytes};
  std::atomic<int> leases = 0;
  std::atomic<bool> used = false;
};

struct Arenas {
  std::array<Pool, kPools> activations;
  std::atomic<size_t> pools_used = 0;
  Arena weights{kIdleWeightBytes};
  std::mutex footprints_mutex;
  std::unordered_set<const Footprint*> footprints;

  void ForEach(void (*visit)(Arena&)) {
    for (Pool& pool : activations) visit(pool.arena);
    visit(weights);
  }
};

Arenas& GetArenas() {
  static Arenas& arenas = []() -> Arenas& {
    const auto lock = [] {
      arenas.footprints_mutex.lock();
      arenas.ForEach([](Arena& arena) { arena.mutex().lock(); });
    };
    const auto unlock = [] {
      arenas.ForEach([](Arena& arena) { arena.mutex().unlock(); });
      arenas.footprints_mutex.unlock();
    };
    auto* made = new Arenas;  // Never freed: TensorFlow may drop tensors while the process exits.
    pthread_atfork(lock, unlock, unlock);
    return *made;
  }();
  return arenas;
}

// The first of the least used, so that only as many pools grow as there are threads at one time.
int LeasePool(int first_choice) {
  for (int others = 0;; ++others) {
    for (int step = 0; step < kPools; ++step) {
      const int pool = (first_choice + step) % kPools;
      std::atomic<int>& leases = GetArenas().activations[pool].leases;
      int seen = leases.load(std::memory_order_relaxed);
      if (seen <= others && leases.compare_exchange_strong(seen, seen + 1)) return pool;
    }
  }
}

// Divides the process's limit among the pools, now that there is one more.
void CountPool() {
  Arenas& arenas = GetArenas();
  const size_t limit =
      std::max(2 * kIdleActivationBytes, kIdleBytesPerCpu * ProcessTopology().cpus());
  const size_t each = std::min(kIdleActivationBytes, limit / ++arenas.pools_used);
  for (Pool& pool : arenas.activations) pool.arena.LowerIdleLimit(each);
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

std::shared_ptr<void> AllocateActivation(size_t bytes, int pool) {
  return AllocateFrom(GetArenas().activations[pool].arena, bytes);
}

Footprint::Footprint() {
  const std::scoped_lock lock(GetArenas().footprints_mutex);
  GetArenas().footprints.insert(this);
}

Footprint::~Footprint() {
  Arenas& arenas = GetArenas();
  const std::scoped_lock lock(arenas.footprints_mutex);
  arenas.footprints.erase(this);
  arenas.weights.Trim();
  for (int pool = 0; pool < kPools; ++pool) {
    // Scratch that outgrows its stack may have gone to the first pool.
    if ((reaches_[pool] == 0 && pool > 0) || arenas.activations[pool].leases > 0) continue;
    size_t needed = 0;
    for (const Footprint* other : arenas.footprints)
      needed = std::max(needed, other->reaches_[pool].load());
    arenas.activations[pool].arena.Trim(needed);
  }
}

void Footprint::Note(int pool, size_t reach) {
  size_t known = reaches_[pool].load(std::memory_order_relaxed);
  while (known < reach && !reaches_[pool].compare_exchange_weak(known, reach)) {
  }
}

PoolLease::PoolLease(Footprint* footprint, int first_choice)
    : footprint_(footprint), pool_(LeasePool(first_choice)) {
  std::atomic<bool>& used = GetArenas().activations[pool_].used;
  if (!used.load(std::memory_order_relaxed) && !used.exchange(true)) CountPool();
}

PoolLease::~PoolLease() {
  Pool& pool = GetArenas().activations[pool_];
  const size_t reach = pool.arena.TakeReach();
  if (footprint_ != nullptr) footprint_->Note(pool_, reach);
  --pool.leases;
}

std::shared_ptr<void> AllocateWeights(size_t bytes) {
  return AllocateFrom(GetArenas().weights, bytes);
}

size_t LiveActivationBytes() {
  size_t bytes = 0;
  for (Pool& pool : GetArenas().activations) bytes += pool.arena.live_bytes();
  return bytes;
}
size_t LiveWeightBytes() { return GetArenas().weights.live_bytes(); }

ScratchBytes::ScratchBytes(size_t bytes, int pool) {
  if (bytes == 0) return;
  Stack& own = stack;
  if (replacement != nullptr || own.used + WholeLines(bytes) > kStackBytes) {
    overflow_ = AllocateActivation(bytes, pool);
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
