#include "tensorflow_plugin/runtime/context.h"

#include <algorithm>

namespace zentf {
namespace {

// Handing work to a spinning thread and waiting for it costs about 2,000 cycles, and the data then
// crosses between caches, so a share should be several times that.
constexpr double kCyclesPerThread = 12'000;

}  // namespace

int Context::ThreadsFor(double cycles) const {
  if (cycles < 2 * kCyclesPerThread || budget_ == 1) return 1;
  const int fair_share = std::max(1, budget_ / CallerCount());
  return static_cast<int>(std::min<double>(fair_share, cycles / kCyclesPerThread));
}

void Context::RunTasks(int threads, int64_t count,
                       FunctionRef<void(const Context&, int64_t)> task) const {
  const int64_t parts = std::min<int64_t>({threads, count, budget_});
  if (parts <= 1 || count > UINT32_MAX) {
    for (int64_t index = 0; index < count; ++index) task(*this, index);
    return;
  }
  Context alone = *this;
  alone.budget_ = 1;
  ShareOut(budget_, static_cast<int>(parts), static_cast<uint32_t>(count),
           [alone, task](int64_t index) { task(alone, index); });
}

void Context::RunRanges(int64_t count, double cycles_each,
                        FunctionRef<void(const Context&, Range)> task) const {
  if (count <= 0) return;
  const int threads = ThreadsFor(static_cast<double>(count) * cycles_each);
  if (threads == 1) return task(*this, {0, count});
  // Several ranges each, so that a thread which starts late or runs slowly can be helped.
  const int64_t parts = std::min(count, int64_t{4} * threads);
  RunTasks(threads, parts, [&](const Context& context, int64_t part) {
    task(context, EvenShare(count, parts, part));
  });
}

void Context::ParallelPrograms(int threads, int64_t count,
                               FunctionRef<void(const Context&, int64_t)> task) const {
  RunTasks(threads, count, [&](Context context, int64_t index) {
    if (index == 0 || threads == 1) return task(context, index);
    const PoolLease lease(footprint_);
    context.pool_ = lease.pool();
    task(context, index);
  });
}

Caller::Caller(int budget, bool deterministic, Footprint* footprint) : lease_(footprint) {
  context_.budget_ = std::clamp(budget, 1, kMaxThreads);
  context_.pool_ = lease_.pool();
  context_.deterministic_ = deterministic;
  context_.footprint_ = footprint;
}

}  // namespace zentf
