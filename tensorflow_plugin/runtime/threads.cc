#include "tensorflow_plugin/runtime/threads.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <optional>

#include "tensorflow_plugin/base/dims.h"
#include "tensorflow_plugin/base/settings.h"
#include "tensorflow_plugin/runtime/memory.h"

namespace zentf {
namespace {

// Waking a sleeper takes 50 microseconds or more, as long as a small layer. So workers wait through
// the serial steps of a region, but give the core back soon after it, when TensorFlow needs it.
constexpr std::chrono::microseconds kLingerInRegion{1000};
constexpr std::chrono::microseconds kLingerOutside{30};

// A worker helps only this many neighbours, so that 128 of them do not all read 128 cache lines.
constexpr int kNeighbours = 8;

// With more, one of them is idle, and a system call for each worker would only delay the start.
constexpr int kFewCpus = 8;

#if defined(__x86_64__)
constexpr uint32_t kFlushDenormals = 0x8040;
uint32_t FloatMode() { return __builtin_ia32_stmxcsr(); }
void SetFloatMode(uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
void Pause() { __builtin_ia32_pause(); }
#else
constexpr uint32_t kFlushDenormals = 0;
uint32_t FloatMode() { return 0; }
void SetFloatMode(uint32_t /*mode*/) {}
void Pause() {}
#endif

// Yields now and then, because the thread that we wait for may be queued on this very core. Not
// in the first few microseconds, in which the next layer comes and a system call would delay it.
void Spin(int round) {
  if (round >= 256 && round % 64 == 63) {
    sched_yield();
  } else {
    Pause();
  }
}

struct Job;

// One thread's tasks. It takes them from the front and helpers from the back.
struct alignas(kCacheLine) Share {
  std::atomic<uint64_t> bounds;  // The end in the upper half, the begin in the lower.
  std::atomic<bool> finished;
  Job* job;

  std::optional<int64_t> Take(bool front) {
    uint64_t seen = bounds.load(std::memory_order_relaxed);
    while (true) {
      const auto begin = static_cast<uint32_t>(seen);
      const auto end = static_cast<uint32_t>(seen >> 32);
      if (begin == end) return std::nullopt;
      const uint64_t rest = front ? seen + 1 : seen - (uint64_t{1} << 32);
      if (bounds.compare_exchange_weak(seen, rest, std::memory_order_relaxed)) {
        return front ? begin : end - 1;
      }
    }
  }
};

struct Job {
  FunctionRef<void(int64_t)> task;
  std::span<Share> shares;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;

  void Work(size_t own, size_t reach) {
    try {
      for (size_t step = 0; step < std::min(reach, shares.size()); ++step) {
        Share& share = shares[(own + step) % shares.size()];
        while (const std::optional<int64_t> index = share.Take(step == 0)) task(*index);
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

alignas(kCacheLine) std::atomic<int> callers = 0;

// A caller offers a share and may withdraw it until the worker accepts, so a worker that is slow to
// wake, or that does not exist after a fork, delays nobody.
class alignas(kCacheLine) Worker {
 public:
  bool Offer(Share* share, bool few_cpus) {
    Share* idle = nullptr;
    if (!mailbox_.compare_exchange_strong(idle, share)) return false;
    uint32_t was = state_.load();
    if (was == kUnborn && state_.compare_exchange_strong(was, kAwake)) Start();
    if (was == kAsleep && state_.compare_exchange_strong(was, kWaking)) Wake(few_cpus);
    return true;
  }

  void WithdrawOrAwait(Share* share) {
    Share* offered = share;
    if (mailbox_.load() == share && mailbox_.compare_exchange_strong(offered, nullptr)) return;
    for (int round = 0; !share->finished.load(std::memory_order_acquire); ++round) Spin(round);
  }

  void ForgetThread() {
    mailbox_ = nullptr;
    state_ = kUnborn;
    avoided_cpu_ = kNoCpu;
  }

 private:
  static constexpr uint32_t kUnborn = 0, kAwake = 1, kAsleep = 2, kWaking = 3;
  static constexpr int kNoCpu = -1;

  // If no thread can be made, every offer is withdrawn and the caller does the work.
  void Start() {
    const auto main = [](void* worker) -> void* { static_cast<Worker*>(worker)->Serve(); };
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, main, this) != 0) return;
    pthread_setname_np(thread, "zentf-worker");
    pthread_detach(thread);
  }

  // If no CPU looks idle, Linux queues a thread behind the one that wakes it, and moves it only
  // milliseconds later. On two cores that kept the worker out of a tenth of the calls or more.
  void Wake(bool few_cpus) {
    const int cpu = few_cpus && Enabled(Feature::kAffinity) ? sched_getcpu() : kNoCpu;
    if (cpu != kNoCpu && Allow(cpu, false)) avoided_cpu_ = cpu;
    state_ = kAwake;
    Futex(FUTEX_WAKE_PRIVATE, 1);
  }

  // The mask is the host's to choose, so the worker has it whole again before it takes any work.
  void Sleep() {
    state_ = kAsleep;
    if (mailbox_.load() == nullptr) Futex(FUTEX_WAIT_PRIVATE, kAsleep);
    uint32_t asleep = kAsleep;
    state_.compare_exchange_strong(asleep, kAwake);  // Fails if a caller has begun to wake it.
    while (state_ == kWaking) Futex(FUTEX_WAIT_PRIVATE, kWaking);
    if (avoided_cpu_ != kNoCpu) Allow(avoided_cpu_, true);
    avoided_cpu_ = kNoCpu;
  }

  // Whether that changed this worker's mask.
  bool Allow(int cpu, bool allowed) const {
    cpu_set_t cpus;
    if (sched_getaffinity(thread_id_, sizeof(cpus), &cpus) != 0) return false;
    if ((CPU_ISSET(cpu, &cpus) != 0) == allowed) return false;
    CPU_CLR(cpu, &cpus);
    if (allowed) CPU_SET(cpu, &cpus);
    return sched_setaffinity(thread_id_, sizeof(cpus), &cpus) == 0;
  }

  [[noreturn]] void Serve() {
    thread_id_ = static_cast<pid_t>(syscall(SYS_gettid));
    SetFloatMode(FloatMode() | kFlushDenormals);
    Share busy{};
    while (true) {
      Share* share = AwaitOffer();
      if (!mailbox_.compare_exchange_strong(share, &busy)) continue;
      share->job->Work(share - share->job->shares.data(), kNeighbours);
      mailbox_.store(nullptr, std::memory_order_release);
      share->finished.store(true, std::memory_order_release);
    }
  }

  Share* AwaitOffer() {
    using Clock = std::chrono::steady_clock;
    Clock::time_point since = Clock::now();
    Clock::time_point in_region = since;  // When it last saw one.
    for (int round = 0;; ++round) {
      if (Share* share = mailbox_.load(std::memory_order_relaxed)) return share;
      Spin(round);
      if (round % 16 != 15) continue;
      const Clock::time_point now = Clock::now();
      // With several callers this core may be wanted by one of them.
      if (callers.load(std::memory_order_relaxed) == 1) in_region = now;
      if (now - since < kLingerInRegion && now - in_region < kLingerOutside) continue;
      Sleep();
      since = in_region = Clock::now();
    }
  }

  void Futex(int operation, uint32_t value) {
    syscall(SYS_futex, &state_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<Share*> mailbox_ = nullptr;
  std::atomic<uint32_t> state_ = kUnborn;
  int avoided_cpu_ = kNoCpu;  // The waker's to write while the state is kWaking.
  pid_t thread_id_ = 0;       // Set before it first sleeps.
};

std::span<Worker> Workers() {
  static std::array<Worker, kMaxThreads - 1> workers;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    callers = 0;
    for (Worker& worker : workers) worker.ForgetThread();
  });
  return workers;
}

}  // namespace

CallerScope::CallerScope() : outer_float_mode_(FloatMode()) {
  ++callers;
  SetFloatMode(outer_float_mode_ | kFlushDenormals);
}

CallerScope::~CallerScope() {
  SetFloatMode(outer_float_mode_);
  --callers;
}

int CallerCount() { return std::max(1, callers.load(std::memory_order_relaxed)); }

void ShareOut(int budget, int parts, uint32_t count, FunctionRef<void(int64_t)> task) {
  // Constructing all kMaxThreads shares would write 16 KiB for every layer.
  alignas(Share) std::byte storage[kMaxThreads * sizeof(Share)];
  auto* shares = reinterpret_cast<Share*>(storage);
  Job job{task, {shares, static_cast<size_t>(parts)}};
  for (int64_t part = 0; part < parts; ++part) {
    const Range range = EvenShare(count, parts, part);
    new (shares + part) Share{static_cast<uint64_t>(range.end) << 32 | range.begin, false, &job};
  }

  SmallVector<Worker*, kMaxThreads> helpers;
  for (Worker& worker : Workers().first(std::max(0, budget - CallerCount()))) {
    if (worker.Offer(shares + helpers.size() + 1, budget <= kFewCpus)) helpers.push_back(&worker);
    if (helpers.size() + 1 == job.shares.size()) break;
  }

  job.Work(0, job.shares.size());

  for (size_t i = 0; i < helpers.size(); ++i) helpers[i]->WithdrawOrAwait(shares + i + 1);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace zentf
