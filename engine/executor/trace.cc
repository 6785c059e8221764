#include "engine/executor/trace.h"

#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/runtime/forecast.h"
#include "engine/runtime/memory.h"

namespace zentf::executor {
namespace {

struct alignas(kCacheLine) Counters : std::array<std::atomic<uint64_t>, kRegionOpIndex + 1> {};

std::array<Counters, kWorkspaces> call_counts;

std::atomic<bool> listening = false;
std::mutex listeners_mutex;

// Never destroyed: other threads may still run kernels while the process exits.
std::vector<StepListener*>& Listeners() {
  static auto& listeners = *new std::vector<StepListener*>;
  return listeners;
}

// The sum of the own times of all the steps that this thread has finished.
thread_local int64_t reported_ns = 0;

int64_t NowNs() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

template <size_t... kIndex>
std::vector<std::string> NamesOf(std::index_sequence<kIndex...> /*indices*/) {
  return {schema::OpName(kIndex)..., "_ZentfRegion"};
}

}  // namespace

std::span<const std::string> OpNames() {
  static const auto& names = *new auto(NamesOf(std::make_index_sequence<kRegionOpIndex>()));
  return names;
}

void CountCalls(int workspace, size_t op, uint64_t calls) {
  call_counts[workspace][op].fetch_add(calls, std::memory_order_relaxed);
}

uint64_t CallsOf(size_t op) {
  uint64_t calls = 0;
  for (const Counters& counters : call_counts)
    calls += counters[op].load(std::memory_order_relaxed);
  return calls;
}

void StartListening(StepListener& listener) {
  const std::lock_guard lock(listeners_mutex);
  std::erase(Listeners(), &listener);
  Listeners().push_back(&listener);
  listening = true;
}

void StopListening(StepListener& listener) {
  const std::lock_guard lock(listeners_mutex);
  std::erase(Listeners(), &listener);
  listening = !Listeners().empty();
}

bool AnyoneListening() { return listening.load(std::memory_order_relaxed); }

StepTimer::StepTimer() : start_ns_(NowNs()), reported_before_ns_(reported_ns) {}

void StepTimer::Finish(const Context& context, std::string_view node, size_t op) const {
  if (context.forecast() != nullptr) context.forecast()->EndStep(node, op);
  const int64_t total_ns = NowNs() - start_ns_;
  const int64_t own_ns = total_ns - (reported_ns - reported_before_ns_);
  reported_ns += own_ns;
  const std::lock_guard lock(listeners_mutex);
  for (StepListener* listener : Listeners()) {
    listener->OnStep({node, op, start_ns_, total_ns, own_ns});
  }
}

}  // namespace zentf::executor
