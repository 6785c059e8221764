#include "engine/runtime/job.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <new>
#include <optional>

#include "engine/base/dims.h"
#include "engine/runtime/memory.h"
#include "engine/runtime/worker.h"

namespace zentf {
namespace {

// Each thread of a group reads the cache line of every other, so a larger cluster has several.
constexpr int kLargestGroup = 16;

// The shares of more threads than this do not lie on the caller's stack, which may be small.
constexpr int kSharesOnStack = 16;

thread_local uint64_t jobs_of_this_thread = 0;

class Job;

// One thread's tasks. It takes them from the front and helpers from the back.
struct alignas(kCacheLine) Share : Offer {
  Job* job = nullptr;
  std::atomic<uint64_t> bounds = 0;  // The end in the upper half, the begin in the lower.
  int group_begin = 0;               // Among the job's shares. The first is the leader's.
  int group_end = 0;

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

class Job {
 public:
  Job(std::span<Share> shares, FunctionRef<void(int64_t)> task) : shares_(shares), task_(task) {}

  void RunAsCaller() {
    ForOtherLeaders(Post);
    Work(shares_[0]);
    ForOtherLeaders([&](Share& leader) {
      if (!IsAccepted(leader)) HelpGroup(leader);
    });
    ForOtherLeaders(WithdrawOrAwait);
    if (error_) std::rethrow_exception(error_);
  }

  void Work(Share& own) {
    const std::span<Share> group = GroupOf(own);
    const std::span<Share> led = &own == group.data() ? group.subspan(1) : std::span<Share>();
    for (Share& member : led) Post(member);
    Drain(own, true);
    HelpGroup(own);
    // A group with nothing left suggests that the job is ending, and that looking on is wasted.
    for (Share* next = &NextLeader(own); next != group.data() && HelpGroup(*next);)
      next = &NextLeader(*next);
    for (Share& member : led) WithdrawOrAwait(member);
  }

 private:
  std::span<Share> GroupOf(const Share& share) const {
    return shares_.subspan(share.group_begin, share.group_end - share.group_begin);
  }
  Share& NextLeader(const Share& share) const { return shares_[share.group_end % shares_.size()]; }

  void ForOtherLeaders(const auto& visit) const {
    for (size_t i = shares_[0].group_end; i < shares_.size(); i = shares_[i].group_end)
      visit(shares_[i]);
  }

  // These say whether they found a task.
  bool HelpGroup(Share& first) {
    const std::span<Share> group = GroupOf(first);
    bool found = false;
    for (size_t step = 0, at = &first - group.data(); step < group.size(); ++step) {
      found |= Drain(group[at], false);
      if (++at == group.size()) at = 0;
    }
    return found;
  }

  bool Drain(Share& share, bool front) {
    bool found = false;
    try {
      for (; const std::optional<int64_t> index = share.Take(front); found = true) task_(*index);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    return found;
  }

  const std::span<Share> shares_;
  const FunctionRef<void(int64_t)> task_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_ = nullptr;
};

void WorkOnShare(Offer& offer) {
  auto& share = static_cast<Share&>(offer);
  share.job->Work(share);
}

int GroupEnd(const Seating& seating, std::span<const uint16_t> seats, int begin) {
  const int64_t cluster_end = seating.ClusterOf(seats[begin]).seats.end;
  const int most = std::min(begin + kLargestGroup, static_cast<int>(seats.size()));
  int end = begin + 1;
  while (end < most && seats[end] < cluster_end) ++end;
  return end;
}

}  // namespace

void RunJob(const Seating& seating, std::span<const uint16_t> seats, const Hold* hold,
            uint32_t tasks, FunctionRef<void(int64_t)> task) {
  alignas(Share) std::byte few[kSharesOnStack * sizeof(Share)];
  const ScratchOf<Share> many(std::ssize(seats) > kSharesOnStack ? std::ssize(seats) : 0);
  const std::span shares(many.data() != nullptr ? many.data() : reinterpret_cast<Share*>(few),
                         seats.size());
  Job job(shares, task);
  for (int i = 0, begin = 0, end = 0; i < std::ssize(seats); ++i) {
    if (i == end) end = GroupEnd(seating, seats, begin = i);
    const Range range = EvenShare(tasks, std::ssize(seats), i);
    new (&shares[i]) Share{{WorkOnShare, &seating, hold, seats[i]},
                           &job,
                           static_cast<uint64_t>(range.end) << 32 | range.begin,
                           begin,
                           end};
    if (i > 0) StartWorker(seating, seats[i]);
  }
  ++jobs_of_this_thread;
  job.RunAsCaller();
}

uint64_t JobsOfThisThread() { return jobs_of_this_thread; }

}  // namespace zentf
