#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <latch>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

#include "engine/runtime/affinity.h"
#include "engine/runtime/context.h"
#include "engine/runtime/host_threads.h"
#include "engine/runtime/memory.h"
#include "tests/cpp/machines.h"

namespace zentf::test {
namespace {

constexpr double kMuchWork = 1e12;

// Gives up only so that a fault fails the test and does not hang it.
bool Eventually(FunctionRef<bool()> holds) {
  for (int attempt = 0; attempt < 60'000 && !holds(); ++attempt) usleep(1000);
  return holds();
}

int ThreadsOf(const Context& context) { return context.TeamFor(kMuchWork).threads(); }

template <typename Task>
void RunOnAll(const Context& context, int64_t tasks, const Task& task) {
  const Team team = context.TeamFor(kMuchWork);
  context.Run(team.Estimate(team.threads(), tasks, kMuchWork), task);
}

// Runs `task` on that many threads at once, and says whether they all came.
bool OnEachThread(const Context& context, int threads, FunctionRef<void(const Context&)> task) {
  std::atomic<int> arrived = 0, met = 0;
  RunOnAll(context, threads, [&](const Context& context, int64_t) {
    ++arrived;
    met += Eventually([&] { return arrived == threads; });
    task(context);
  });
  return met == threads;
}

bool OnEachThread(int threads, FunctionRef<void(const Context&)> task) {
  return OnEachThread(Caller(threads).context(), threads, task);
}

bool RunsOnThisThread(const Context& context) {
  const std::thread::id self = std::this_thread::get_id();
  std::atomic<int> here = 0;
  RunOnAll(context, 100, [&](int64_t) { here += std::this_thread::get_id() == self; });
  return here == 100 && ThreadsOf(context) == 1;
}

TEST(Threads, EachTaskRunsOnce) {
  for (const Seating& seating : {Machine(1, 1), Machine(1, 2), Machine(1, 3), Machine(1, 40),
                                 Machine(6, 8), Whole(Ragged(7))}) {
    const Caller caller(seating);
    for (const int64_t count : {0, 1, 2, 7, 41, 1000}) {
      std::vector<int> runs(count);
      RunOnAll(caller.context(), count, [&](int64_t task) { ++runs[task]; });
      caller.context().ParallelRanges(count, kMuchWork, [&](Range range) {
        for (int64_t i = range.begin; i < range.end; ++i) runs[i] += 10;
      });
      EXPECT_EQ(runs, std::vector(count, 11)) << seating.seats() << " threads";
    }
  }
}

TEST(Threads, AWokenWorkerGetsItsWholeAffinityBack) {
  using Clock = std::chrono::steady_clock;
  const auto allowed = [] {
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : 0;
  };
  const int all = allowed();
  // The pauses straddle the moment at which it falls asleep, so some offers meet it halfway.
  for (int round = 0; round < 2000; ++round) {
    const auto end = Clock::now() + std::chrono::nanoseconds(30 * round);
    while (Clock::now() < end) continue;
    const Caller caller(2);
    std::atomic<int> arrived = 0, whole = 0;
    RunOnAll(caller.context(), 2, [&](int64_t) {
      ++arrived;
      while (arrived < 2 && Clock::now() < end + std::chrono::minutes(1)) std::this_thread::yield();
      whole += arrived == 2 && allowed() == all;
    });
    ASSERT_EQ(whole, 2);
  }
}

TEST(Threads, TheWholeBudgetIsUsed) {
  for (const int threads : {2, 3, 8}) EXPECT_TRUE(OnEachThread(threads, [](const Context&) {}));
}

TEST(Threads, EachClustersLeaderBringsItsGroup) {
  for (const Seating& seating : {Machine(4, 5), Machine(1, 37)})
    EXPECT_TRUE(OnEachThread(Caller(seating).context(), seating.seats(), [](const Context&) {}));
}

TEST(Threads, ShardsHaveThreadsAndWorkspacesOfTheirOwn) {
  const Seating seating = Machine(3, 4);
  const Caller caller(seating);
  std::atomic<int> arrived = 0;
  std::vector<int> workspaces(3);
  const Team team = caller.context().TeamFor(kMuchWork);
  caller.context().SideBySide(team, 3, [&](const Context& context, int64_t shard) {
    workspaces[shard] = context.workspace();
    EXPECT_TRUE(OnEachThread(context, 4, [&](const Context&) {
      ++arrived;
      EXPECT_TRUE(Eventually([&] { return arrived == 12; }));
    }));
  });
  EXPECT_EQ(std::set(workspaces.begin(), workspaces.end()).size(), 3);
}

TEST(Threads, ACallerGivesUpSeatsToANewcomerAndRegainsThem) {
  const Seating seating = Machine(2, 4);
  const Caller first(seating);
  EXPECT_EQ(ThreadsOf(first.context()), 8);
  {
    const Caller second(seating);
    EXPECT_EQ(ThreadsOf(second.context()), 4);
    EXPECT_TRUE(first.context().TeamIsOutdated());
    EXPECT_EQ(ThreadsOf(first.context()), 4);
    EXPECT_FALSE(first.context().TeamIsOutdated());
  }
  EXPECT_TRUE(first.context().TeamIsOutdated());
  EXPECT_EQ(ThreadsOf(first.context()), 8);
}

// The newcomer's offers are made while its workers are still in the first caller's tasks.
TEST(Threads, AnOfferWaitsForABusyWorker) {
  const Seating seating = Machine(2, 2);
  std::atomic<int> holding = 0;
  std::atomic<bool> offered = false;
  std::jthread first([&] {
    EXPECT_TRUE(OnEachThread(Caller(seating).context(), 4, [&](const Context&) {
      ++holding;
      Eventually([&] { return offered.load(); });
    }));
  });
  ASSERT_TRUE(Eventually([&] { return holding == 4; }));
  std::atomic<int> arrived = 0;
  RunOnAll(Caller(seating).context(), 2, [&](int64_t) {
    offered = true;
    ++arrived;
    EXPECT_TRUE(Eventually([&] { return arrived == 2; }));
  });
}

TEST(Threads, AWorkerHasTheProcesssMaskAndNotItsPinnedMakers) {
  const std::vector<int> cpus = ProcessCpus();
  std::jthread([&] {
    PlaceThread(pthread_self(), std::span(cpus).first(1));
    const std::thread::id self = std::this_thread::get_id();
    // More than any other test starts, so some are new.
    const Seating seating = Machine(1, 80);
    EXPECT_TRUE(OnEachThread(Caller(seating).context(), 80, [&](const Context&) {
      cpu_set_t mask;
      ASSERT_EQ(sched_getaffinity(0, sizeof(mask), &mask), 0);
      EXPECT_TRUE(std::this_thread::get_id() == self || CPU_COUNT(&mask) > 1 || cpus.size() == 1);
    }));
  }).join();
}

TEST(Threads, TheBudgetIsNotExceeded) {
  const Caller caller(3);
  EXPECT_EQ(ThreadsOf(caller.context()), 3);
  EXPECT_EQ(caller.context().TeamFor(1000).threads(), 1);
  std::atomic<int> running = 0;
  RunOnAll(caller.context(), 64, [&](int64_t) {
    EXPECT_LE(++running, 3);
    usleep(200);
    --running;
  });
}

TEST(Threads, WorkWithoutACallerOrInsideATaskIsSerial) {
  EXPECT_TRUE(RunsOnThisThread(Context()));
  EXPECT_TRUE(
      OnEachThread(3, [](const Context& context) { EXPECT_TRUE(RunsOnThisThread(context)); }));
}

TEST(Threads, CallersShareTheBudget) {
  constexpr int kCallers = 4;
  for (const int budget : {2, 4, 8}) {
    std::latch entered(kCallers), checked(kCallers);
    std::vector<std::jthread> callers(kCallers);
    for (std::jthread& thread : callers) {
      thread = std::jthread([&] {
        const Caller caller(budget);
        ThreadsOf(caller.context());
        entered.arrive_and_wait();
        EXPECT_TRUE(budget > kCallers ? ThreadsOf(caller.context()) == 2
                                      : RunsOnThisThread(caller.context()));
        checked.arrive_and_wait();
      });
    }
  }
}

TEST(Threads, CallersThatComeAndGoGetTheirOwnResults) {
  std::vector<std::jthread> callers;
  for (int id = 1; id <= 6; ++id) {
    callers.emplace_back([id] {
      for (int round = 0; round < 300; ++round) {
        const Caller caller(8);
        const auto memory = caller.context().Allocate(8192 * id);
        int* values = static_cast<int*>(memory.get());
        RunOnAll(caller.context(), 16, [&](int64_t task) { values[task * 100] = id + round; });
        for (int task = 0; task < 16; ++task) ASSERT_EQ(values[task * 100], id + round);
      }
    });
  }
}

TEST(Threads, AnExceptionReachesTheCallerAndTheWorkspaceGoesOn) {
  const std::thread::id self = std::this_thread::get_id();
  for (const bool from_caller : {false, true}) {
    const auto fail = [&](const Context&) {
      if ((std::this_thread::get_id() == self) == from_caller) throw std::range_error("task");
    };
    EXPECT_THROW(OnEachThread(3, fail), std::range_error);
    EXPECT_TRUE(OnEachThread(3, [](const Context&) {}));
  }
}

#if defined(__x86_64__)
TEST(Threads, DenormalsAreFlushedOnlyInsideAScope) {
  const auto flushes = [] {
    volatile float tiny = 0x1p-126F;
    volatile float half = tiny / 2;
    return half == 0;
  };
  EXPECT_TRUE(OnEachThread(3, [&](const Context&) { EXPECT_TRUE(flushes()); }));
  EXPECT_FALSE(flushes());

  const Caller caller(3);
  const DenormalMode keep(false);
  const Team team = caller.context().TeamFor(kUnboundedCycles);
  caller.context().Run(team.Estimate(3, 30, kUnboundedCycles), [&](int64_t /*task*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // So that the workers take some.
    EXPECT_FALSE(flushes());
  });
}
#endif

TEST(Threads, IdleWorkersSleep) {
  ASSERT_TRUE(OnEachThread(3, [](const Context&) {}));
  EXPECT_TRUE(Eventually([] {
    int workers = 0, asleep = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string id, name, state;
      std::ifstream(task.path() / "stat") >> id >> name >> state;
      workers += name == "(zentf-worker)";
      asleep += name == "(zentf-worker)" && state == "S";
    }
    return workers >= 2 && asleep == workers;
  }));
}

// ThreadSanitizer allows no new threads in the child of a process that has some.
#if !defined(__SANITIZE_THREAD__)
TEST(Threads, AForkedChildGetsWorkersOfItsOwn) {
  ASSERT_TRUE(OnEachThread(3, [](const Context&) {}));
  const pid_t child = fork();
  if (child == 0)
    _exit(OnEachThread(3, [](const Context&) { AllocateActivation(1 << 16); }) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

thread_local bool is_hosts_thread = false;

// As OpenMP's loop, on at most so many threads.
template <int kMostThreads>
int32_t HostsLoop(int64_t begin, int64_t end, int64_t /*grain*/,
                  void (*task)(int64_t, int64_t, void*), void* data) {
  const int64_t step = CeilDiv(end - begin, kMostThreads);
  const auto run = [=](int64_t first) {
    is_hosts_thread = true;
    task(first, std::min(end, first + step), data);
    is_hosts_thread = false;
  };
  std::vector<std::jthread> threads;
  for (int64_t first = begin + step; first < end; first += step) threads.emplace_back(run, first);
  run(begin);
  return 0;
}

TEST(HostThreads, StandInForTheWorkersDuringOneCall) {
  usleep(20'000);  // The workers of earlier tests go to sleep.
  std::atomic<int> on_hosts = 0;
  const auto call = [&] {
    const Caller caller(4);
    EXPECT_TRUE(
        OnEachThread(caller.context(), 4, [&](const Context&) { on_hosts += is_hosts_thread; }));
  };
  WithHostThreads(HostsLoop<4>, 4, call);
  EXPECT_EQ(on_hosts, 4);
  call();
  EXPECT_EQ(on_hosts, 4);
}

TEST(HostThreads, MayBeTooFewOrFailAndCallersMayOverlap) {
  ParallelFor* const failing = [](int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*),
                                  void*) { return 1; };
  std::vector<std::jthread> callers;
  for (ParallelFor* loop : {HostsLoop<1>, HostsLoop<2>, HostsLoop<4>, failing}) {
    callers.emplace_back([loop] {
      for (int round = 0; round < 20; ++round) {
        std::atomic<int> tasks = 0;
        WithHostThreads(loop, 4,
                        [&] { RunOnAll(Caller(4).context(), 50, [&](int64_t) { ++tasks; }); });
        EXPECT_EQ(tasks, 50);
        EXPECT_THROW(WithHostThreads(loop, 4, [] { throw std::range_error(""); }),
                     std::range_error);
      }
    });
  }
}

}  // namespace
}  // namespace zentf::test
