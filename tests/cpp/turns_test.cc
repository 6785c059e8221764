#include "engine/runtime/turns.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace zentf {
namespace {

using namespace std::chrono_literals;

TEST(Queue, LetsThreadsInByTheirOrderOfArrival) {
  Queue queue(1);
  std::vector<int> order;
  {
    queue.Enter(1h);
    std::vector<std::jthread> threads;
    for (int i = 0; i < 6; ++i) {
      threads.emplace_back([&, i] {
        queue.Enter(1h);
        order.push_back(i);
        queue.Leave();
      });
      while (queue.waiting() <= i) std::this_thread::yield();
    }
    EXPECT_TRUE(order.empty());
    queue.Leave();
  }
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3, 4, 5}));
}

TEST(Queue, NarrowsAgainAfterAThreadHasLostItsPatience) {
  Queue queue(2);
  for (int i = 0; i < 3; ++i) queue.Enter(1ms);
  EXPECT_EQ(queue.waiting(), 0);
  const std::jthread patient([&] { queue.Enter(1h); });
  while (queue.waiting() == 0) std::this_thread::yield();
  queue.Leave();
  EXPECT_EQ(queue.waiting(), 1);
  queue.Leave();
  EXPECT_EQ(queue.waiting(), 0);
}

TEST(UsualDuration, RisesByStepsAndFallsAtOnce) {
  UsualDuration usual;
  for (int i = 0; i < 20; ++i) usual.Observe(100us);
  EXPECT_EQ(usual.Get(), 64us);
  usual.Observe(1s);
  EXPECT_EQ(usual.Get(), 128us);
  usual.Observe(0us);
  EXPECT_EQ(usual.Get(), 1us);
}

TEST(Turn, IsWaitedForOnlyByLongCallsInACrowd) {
  Queue queue(2);
  for (int i = 0; i < 2; ++i) queue.Enter(1h);
  UsualDuration brief, lengthy;
  for (int i = 0; i < 40; ++i) lengthy.Observe(1h);
  const Turn of_a_brief_call(queue, 8, brief), without_a_crowd(queue, 2, lengthy);
  const std::jthread crowded([&] { const Turn turn(queue, 8, lengthy); });
  while (queue.waiting() == 0) std::this_thread::yield();
  queue.Leave();
  EXPECT_EQ(queue.waiting(), 0);
}

}  // namespace
}  // namespace zentf
