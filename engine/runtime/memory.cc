#include "engine/runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <new>
#include <unordered_set>
#include <utility>

#include "engine/base/dims.h"
#include "engine/runtime/allocator_hook.h"
#include "engine/runtime/arena.h"
#include "engine/runtime/memory_limits.h"

namespace zentf {
namespace {

// malloc serves these from a cache of the thread's own, without a lock or a page fault.
constexpr size_t kSmallBytes = 4096;

// Tasks size their scratch for L2, so this rarely overflows.
constexpr size_t kStackBytes = 2 * kHugePage;

// Pools beyond these, and beyond two for each thread of the budget, serve only a crowd of callers
// who take turns on the CPUs. A huge page each for tensors and for scratch would add up.
constexpr int kLeastPoolsOnHugePages = 16;

// Scratch memory. It is mapped when it is first needed.
struct Stack {
  Pages pages = Pages::kHuge;
  char* base = nullptr;
  size_t capacity = 0;
  size_t used = 0;

  ~Stack() {
    if (base != nullptr) munmap(base, capacity);
  }
};

// Outside a lease, only our own workers have one.
thread_local std::unique_ptr<Stack> thread_stack;

struct alignas(kCacheLine) Pool {
  Arena arena{IdleLimitsFor({}).each_pool};
  std::atomic<Stack*> stack = nullptr;  // Null while it is lent.
  std::atomic<int> leases = 0;
  std::atomic<bool> used = false;
};

struct Arenas {
  std::array<Pool, kPools> activations;
  std::atomic<int> pools_used = 0;
  Arena weights{IdleLimitsFor({}).weights};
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

Pages PagesFor(int pool, int budget) {
  return pool < std::max(kLeastPoolsOnHugePages, 2 * budget) ? Pages::kHuge : Pages::kSmall;
}

// Divides the process's limit among the pools, now that there is one more.
void CountPool(int budget) {
  static const std::optional<size_t> memory_limit = CgroupMemoryLimit();
  Arenas& arenas = GetArenas();
  const IdleLimits limits = IdleLimitsFor({++arenas.pools_used, budget, memory_limit});
  for (Pool& pool : arenas.activations) pool.arena.LowerIdleLimit(limits.each_pool);
  arenas.weights.LowerIdleLimit(limits.weights);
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

PoolLease::PoolLease(Footprint* footprint, int budget, int first_choice)
    : footprint_(footprint), pool_(LeasePool(first_choice)), lends_stack_(thread_stack == nullptr) {
  Pool& pool = GetArenas().activations[pool_];
  if (!pool.used.load(std::memory_order_relaxed) && !pool.used.exchange(true)) {
    pool.arena.UsePages(PagesFor(pool_, budget));
    CountPool(budget);
  }
  if (!lends_stack_) return;
  Stack* idle = pool.stack.exchange(nullptr);
  thread_stack.reset(idle != nullptr ? idle : new Stack{PagesFor(pool_, budget)});
}

PoolLease::~PoolLease() {
  Pool& pool = GetArenas().activations[pool_];
  // The pool has another stack by now only if several threads have had to share the pool.
  if (lends_stack_) delete pool.stack.exchange(thread_stack.release());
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
  std::unique_ptr<Stack>& stack = thread_stack;
  if (stack == nullptr) stack = std::make_unique<Stack>();
  if (stack->base == nullptr && replacement == nullptr) {
    const size_t capacity = AffordableMapping(kStackBytes);
    stack->base = MapPages(capacity, stack->pages);
    stack->capacity = capacity;
  }
  if (replacement != nullptr || stack->used + WholeLines(bytes) > stack->capacity) {
    overflow_ = AllocateActivation(bytes, pool);
    data_ = overflow_.get();
    return;
  }
  data_ = stack->base + stack->used;
  stack->used += stack_bytes_ = WholeLines(bytes);
}

ScratchBytes::~ScratchBytes() {
  if (stack_bytes_ > 0) thread_stack->used -= stack_bytes_;
}

}  // namespace zentf
