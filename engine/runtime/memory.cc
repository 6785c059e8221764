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

// Workspaces beyond these, and beyond two for each thread of the budget, serve only a crowd of
// callers who take turns on the CPUs. A huge page each for tensors and for scratch would add up.
constexpr int kLeastWorkspacesOnHugePages = 16;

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

struct alignas(kCacheLine) Workspace {
  Arena arena{IdleLimitsFor({}).each_workspace};
  std::atomic<Stack*> stack = nullptr;  // Null while it is lent.
  std::atomic<int> leases = 0;
  std::atomic<bool> used = false;
};

struct Arenas {
  std::array<Workspace, kWorkspaces> activations;
  std::atomic<int> workspaces_used = 0;
  Arena weights{IdleLimitsFor({}).weights};
  std::atomic<size_t> weights_elsewhere = 0;
  std::mutex footprints_mutex;
  std::unordered_set<const Footprint*> footprints;

  void ForEach(void (*visit)(Arena&)) {
    for (Workspace& workspace : activations) visit(workspace.arena);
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

// The first of the least used, so that only as many workspaces grow as there are threads at one
// time.
int LeaseWorkspace(int first_choice) {
  for (int others = 0;; ++others) {
    for (int step = 0; step < kWorkspaces; ++step) {
      const int workspace = (first_choice + step) % kWorkspaces;
      std::atomic<int>& leases = GetArenas().activations[workspace].leases;
      int seen = leases.load(std::memory_order_relaxed);
      if (seen <= others && leases.compare_exchange_strong(seen, seen + 1)) return workspace;
    }
  }
}

Pages PagesFor(int workspace, int budget) {
  return workspace < std::max(kLeastWorkspacesOnHugePages, 2 * budget) ? Pages::kHuge
                                                                       : Pages::kSmall;
}

// Divides the process's limit among the workspaces, now that there is one more.
void CountWorkspace(int budget) {
  static const std::optional<size_t> memory_limit = CgroupMemoryLimit();
  Arenas& arenas = GetArenas();
  const IdleLimits limits = IdleLimitsFor({++arenas.workspaces_used, budget, memory_limit});
  for (Workspace& workspace : arenas.activations)
    workspace.arena.LowerIdleLimit(limits.each_workspace);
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

std::shared_ptr<void> AllocateActivation(size_t bytes, int workspace) {
  return AllocateFrom(GetArenas().activations[workspace].arena, bytes);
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
  for (int workspace = 0; workspace < kWorkspaces; ++workspace) {
    // Scratch that outgrows its stack may have gone to the first workspace.
    if ((reaches_[workspace] == 0 && workspace > 0) || arenas.activations[workspace].leases > 0)
      continue;
    size_t needed = 0;
    for (const Footprint* other : arenas.footprints)
      needed = std::max(needed, other->reaches_[workspace].load());
    arenas.activations[workspace].arena.Trim(needed);
  }
}

void Footprint::Note(int workspace, size_t reach) {
  size_t known = reaches_[workspace].load(std::memory_order_relaxed);
  while (known < reach && !reaches_[workspace].compare_exchange_weak(known, reach)) {
  }
}

WorkspaceLease::WorkspaceLease(Footprint* footprint, int budget, int first_choice)
    : footprint_(footprint),
      workspace_(LeaseWorkspace(first_choice)),
      lends_stack_(thread_stack == nullptr) {
  Workspace& workspace = GetArenas().activations[workspace_];
  if (!workspace.used.load(std::memory_order_relaxed) && !workspace.used.exchange(true)) {
    workspace.arena.UsePages(PagesFor(workspace_, budget));
    CountWorkspace(budget);
  }
  if (!lends_stack_) return;
  Stack* idle = workspace.stack.exchange(nullptr);
  thread_stack.reset(idle != nullptr ? idle : new Stack{PagesFor(workspace_, budget)});
}

WorkspaceLease::~WorkspaceLease() {
  Workspace& workspace = GetArenas().activations[workspace_];
  // The workspace has another stack by now only if several threads have had to share the workspace.
  if (lends_stack_) delete workspace.stack.exchange(thread_stack.release());
  const size_t reach = workspace.arena.TakeReach();
  if (footprint_ != nullptr) footprint_->Note(workspace_, reach);
  --workspace.leases;
}

std::shared_ptr<void> AllocateWeights(size_t bytes) {
  return AllocateFrom(GetArenas().weights, bytes);
}

std::shared_ptr<void> CountAsWeights(std::shared_ptr<const void> owner, size_t bytes) {
  std::atomic<size_t>& total = GetArenas().weights_elsewhere;
  total += bytes;
  return {&total, [&total, bytes, kept = std::move(owner)](void*) { total -= bytes; }};
}

void ReleaseIdleWeightPages() { GetArenas().weights.Trim(); }

size_t LiveActivationBytes() {
  size_t bytes = 0;
  for (Workspace& workspace : GetArenas().activations) bytes += workspace.arena.live_bytes();
  return bytes;
}
size_t LiveWeightBytes() {
  return GetArenas().weights.live_bytes() + GetArenas().weights_elsewhere;
}

ScratchBytes::ScratchBytes(size_t bytes, int workspace) {
  if (bytes == 0) return;
  std::unique_ptr<Stack>& stack = thread_stack;
  if (stack == nullptr) stack = std::make_unique<Stack>();
  if (stack->base == nullptr && replacement == nullptr) {
    const size_t capacity = AffordableMapping(kStackBytes);
    stack->base = MapPages(capacity, stack->pages);
    stack->capacity = capacity;
  }
  if (replacement != nullptr || stack->used + WholeLines(bytes) > stack->capacity) {
    overflow_ = AllocateActivation(bytes, workspace);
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
