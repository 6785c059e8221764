#include "tensorflow_plugin/tf_ops/thread_budget.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "engine/base/log.h"
#include "engine/base/text.h"
#include "tensorflow_plugin/tf/python_host.h"

namespace zentf::tf_ops {
namespace {

std::atomic<int> latest_threads = 0;

int64_t ThreadsInEnvironment() {
  const char* text = std::getenv("TF_NUM_INTRAOP_THREADS");
  return text != nullptr ? std::strtol(text, nullptr, 10) : 0;
}

// TensorFlow keeps only the size of the pool, which by default has a thread for each CPU.
bool WasChosen(int threads) {
  static const bool in_environment = ThreadsInEnvironment() > 0;
  if (in_environment) return true;
  return threads > 0 && (threads != ProcessLimits().mask || tf::PythonSetIntraOpThreads());
}

}  // namespace

int IntraOpThreadsOf(const tf::TF_OpKernelContext* context) {
  if (tf::EigenDevice == nullptr) return 0;
  const int threads = std::max(tf::EigenDevice(context)->threads, 1);
  if (latest_threads.load(std::memory_order_relaxed) != threads) latest_threads = threads;
  return threads;
}

int LatestIntraOpThreads() { return latest_threads.load(std::memory_order_relaxed); }

Budget ThreadBudget(int intra_op_threads) {
  const Budget wider = BudgetFor(ProcessLimits(), {intra_op_threads, true});
  const Budget narrower = BudgetFor(ProcessLimits(), {intra_op_threads, false});
  return narrower.threads < wider.threads && !WasChosen(intra_op_threads) ? narrower : wider;
}

int ThreadsForCall(int intra_op_threads) {
  static std::atomic<int> logged = 0;
  const auto [threads, source] = ThreadBudget(intra_op_threads);
  if (LogEnabled(LogLevel::kInfo) && logged.exchange(threads) != threads)
    Log(LogLevel::kInfo, StrCat("the thread budget is ", threads, ", from ", source));
  return threads;
}

}  // namespace zentf::tf_ops
