#include "engine/runtime/worker.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <chrono>

#include "engine/base/settings.h"
#include "engine/runtime/affinity.h"
#include "engine/runtime/float_mode.h"
#include "engine/runtime/memory.h"

namespace zentf {
namespace {

// Waking a sleeper takes 50 microseconds or more, as long as a small layer. So workers wait through
// the serial steps of a region, but give the core back soon after it, when TensorFlow needs it.
constexpr std::chrono::microseconds kLingerInRegion{1000};
constexpr std::chrono::microseconds kLingerOutside{30};

// With more, one of them is idle, and a system call for each worker would only delay the start.
constexpr int kFewCpus = 8;

// Yields now and then, because the thread that we wait for may be queued on this very core. Not
// in the first few microseconds, in which the next layer comes and a system call would delay it.
void Spin(int round) {
  if (round >= 256 && round % 64 == 63) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

class alignas(kCacheLine) Worker {
 public:
  void Start(const Seating& seating, int seat) {
    const auto main = [](void* worker) -> void* { static_cast<Worker*>(worker)->Serve(); };
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, main, this) != 0) return;
    if (Enabled(Feature::kAffinity)) PlaceThread(thread, seating.ClusterOf(seat).cpus);
    pthread_setname_np(thread, "zentf-worker");
    pthread_detach(thread);
  }

  void Post(Offer& offer) {
    Offer* none = nullptr;
    offer.flushes_denormals = DenormalMode::Flushes();
    offer.posted = mailbox_.compare_exchange_strong(none, &offer);
    if (ExpectsStandIn()) return;
    uint32_t was = state_.load();
    if (was == kAsleep && state_.compare_exchange_strong(was, kWaking))
      Wake(offer.seating->seats() <= kFewCpus);
  }

  bool Has(const Offer& offer) const { return mailbox_.load() == &offer; }

  bool Withdraw(Offer& offer) {
    Offer* posted = &offer;
    return Has(offer) && mailbox_.compare_exchange_strong(posted, nullptr);
  }

  bool ExpectsStandIn() const { return expects_stand_in_.load(std::memory_order_relaxed); }
  void ExpectStandIn(bool expected) { expects_stand_in_ = expected; }

  void StandIn(const std::atomic<bool>& dismissed) {
    for (int round = 0; !dismissed.load(std::memory_order_relaxed); ++round) {
      Offer* offer = mailbox_.load(std::memory_order_relaxed);
      if (offer != nullptr && mailbox_.compare_exchange_strong(offer, nullptr)) {
        Fulfil(*offer);
        round = 0;
      }
      Spin(round);
      if (round % 16 == 15 && CallerCount() > 1) break;
    }
    expects_stand_in_ = false;
  }

  void ForgetThread() {
    mailbox_ = nullptr;
    state_ = kAwake;
    avoided_cpu_ = kNoCpu;
  }

 private:
  static constexpr uint32_t kAwake = 0, kAsleep = 1, kWaking = 2;
  static constexpr int kNoCpu = -1;

  // Of the last offer that it accepted.
  struct Employer {
    const Hold* hold = nullptr;
    int seat = 0;
    int seats = 0;

    // Otherwise this core may be wanted by one of the callers.
    bool NeedsWorker() const {
      const int callers = CallerCount();
      return callers == 1 || (callers < seats && hold != nullptr && hold->Needs(seat));
    }
  };

  // If no CPU looks idle, Linux queues a thread behind the one that wakes it, and moves it only
  // milliseconds later. On two cores that kept the worker out of a tenth of the calls or more.
  void Wake(bool few_cpus) {
    const int cpu = few_cpus && Enabled(Feature::kAffinity) ? sched_getcpu() : kNoCpu;
    if (cpu != kNoCpu && AllowCpu(thread_id_, cpu, false)) avoided_cpu_ = cpu;
    state_ = kAwake;
    Futex(FUTEX_WAKE_PRIVATE, 1);
  }

  // The worker has its whole mask again before it takes any work.
  void Sleep() {
    state_ = kAsleep;
    if (mailbox_.load() == nullptr) Futex(FUTEX_WAIT_PRIVATE, kAsleep);
    uint32_t asleep = kAsleep;
    state_.compare_exchange_strong(asleep, kAwake);  // Fails if a caller has begun to wake it.
    while (state_ == kWaking) Futex(FUTEX_WAIT_PRIVATE, kWaking);
    if (avoided_cpu_ != kNoCpu) AllowCpu(thread_id_, avoided_cpu_, true);
    avoided_cpu_ = kNoCpu;
  }

  [[noreturn]] void Serve() {
    thread_id_ = static_cast<pid_t>(syscall(SYS_gettid));
    Employer employer;
    while (true) {
      Offer* offer = AwaitOffer(employer);
      if (!mailbox_.compare_exchange_strong(offer, nullptr)) continue;
      employer = {offer->hold, offer->seat, offer->seating->seats()};
      Fulfil(*offer);
    }
  }

  static void Fulfil(Offer& offer) {
    const DenormalMode mode(offer.flushes_denormals);
    offer.work(offer);
    offer.finished.store(true, std::memory_order_release);
  }

  Offer* AwaitOffer(const Employer& employer) {
    using Clock = std::chrono::steady_clock;
    Clock::time_point since = Clock::now();
    Clock::time_point needed = since;  // When it last saw that it was.
    for (int round = 0;; ++round) {
      if (Offer* offer = mailbox_.load(std::memory_order_relaxed)) return offer;
      Spin(round);
      if (round % 16 != 15) continue;
      const Clock::time_point now = Clock::now();
      if (employer.NeedsWorker()) needed = now;
      if (now - since < kLingerInRegion && now - needed < kLingerOutside) continue;
      Sleep();
      since = needed = Clock::now();
    }
  }

  void Futex(int operation, uint32_t value) {
    syscall(SYS_futex, &state_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<Offer*> mailbox_ = nullptr;
  std::atomic<uint32_t> state_ = kAwake;
  std::atomic<bool> expects_stand_in_ = false;
  int avoided_cpu_ = kNoCpu;  // The waker's to write while the state is kWaking.
  pid_t thread_id_ = 0;       // Set before it first sleeps.
};

constinit std::array<Worker, kMaxThreads> workers;

// Apart from the workers, whose cache lines are written at every launch.
constinit std::array<std::atomic<bool>, kMaxThreads> started = {};

void ForgetWorkers() {
  for (int seat = 0; seat < kMaxThreads; ++seat) {
    if (started[seat].exchange(false)) workers[seat].ForgetThread();
  }
}

}  // namespace

void StartWorker(const Seating& seating, int seat) {
  if (started[seat].load(std::memory_order_relaxed) || workers[seat].ExpectsStandIn()) return;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, ForgetWorkers);
  if (!started[seat].exchange(true)) workers[seat].Start(seating, seat);
}

void Post(Offer& offer) { workers[offer.seat].Post(offer); }

bool IsAccepted(const Offer& offer) { return offer.posted && !workers[offer.seat].Has(offer); }

void WithdrawOrAwait(Offer& offer) {
  if (!offer.posted || workers[offer.seat].Withdraw(offer)) return;
  for (int round = 0; !offer.finished.load(std::memory_order_acquire); ++round) Spin(round);
}

void ExpectStandIn(int seat, bool expected) { workers[seat].ExpectStandIn(expected); }

void StandIn(int seat, const std::atomic<bool>& dismissed) { workers[seat].StandIn(dismissed); }

}  // namespace zentf
