#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "tensorflow_plugin/runtime/context.h"
#include "tensorflow_plugin/runtime/memory.h"

namespace zentf {
namespace {

constexpr double kMuchWork = 1e12;

// Gives up only so that a fault fails the test and does not hang it.
bool Eventually(FunctionRef<bool()> holds) {
  for (int attempt = 0; attempt < 60'000 && !holds(); ++attempt) usleep(1000);
  return holds();
}

// Runs `task` on that many threads at once, and says whether they all came.
bool OnEachThread(int threads, FunctionRef<void(const Context&)> task) {
  const Caller caller(threads);
  std::atomic<int> arrived = 0, met = 0;
  caller.context().ParallelFor(threads, threads, [&](const Context& context, int64_t) {
    ++arrived;
    met += Eventually([&] { return arrived == threads; });
    task(context);
  });
  return met == threads;
}

bool RunsOnThisThread(const Context& context) {
  const std::thread::id self = std::this_thread::get_id();
  std::atomic<int> here = 0;
  context.ParallelFor(8, 100, [&](int64_t) { here += std::this_thread::get_id() == self; });
  return here == 100 && context.ThreadsFor(kMuchWork) == 1;
}

TEST(Threads, EachTaskRunsOnce) {
  for (const int threads : {1, 2, 3, 8, 40}) {
    const Caller caller(threads);
    for (const int64_t count : {0, 1, 2, 7, 41, 1000}) {
      std::vector<int> runs(count);
      caller.context().ParallelFor(threads, count, [&](int64_t task) { ++runs[task]; });
      caller.context().ParallelRanges(count, kMuchWork, [&](Range range) {
        for (int64_t i = range.begin; i < range.end; ++i) runs[i] += 10;
      });
      EXPECT_EQ(runs, std::vector(count, 11)) << threads << " threads";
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
    caller.context().ParallelFor(2, 2, [&](int64_t) {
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

TEST(Threads, TheBudgetIsNotExceeded) {
  const Caller caller(3);
  EXPECT_EQ(caller.context().ThreadsFor(kMuchWork), 3);
  EXPECT_EQ(caller.context().ThreadsFor(1000), 1);
  std::atomic<int> running = 0;
  caller.context().ParallelFor(64, 64, [&](int64_t) {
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
        entered.arrive_and_wait();
        EXPECT_TRUE(budget > kCallers ? caller.context().ThreadsFor(kMuchWork) == 2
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
        caller.context().ParallelFor(4, 16, [&](int64_t task) { values[task * 100] = id + round; });
        for (int task = 0; task < 16; ++task) ASSERT_EQ(values[task * 100], id + round);
      }
    });
  }
}

TEST(Threads, AnExceptionReachesTheCallerAndThePoolGoesOn) {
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

}  // namespace
}  // namespace zentf
