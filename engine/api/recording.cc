#include "engine/api/recording.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/executor/trace.h"

namespace zentf {
namespace {

class StepTotals : public executor::StepListener {
 public:
  void OnStep(const executor::StepTiming& timing) override {
    const auto [entry, added] = indices_.try_emplace({std::string(timing.node), timing.op}, 0);
    if (added) {
      entry->second = totals_.size();
      totals_.push_back({entry->first.first, timing.op});
    }
    ++totals_[entry->second].calls;
    totals_[entry->second].ns += timing.own_ns;
  }

  // In the order in which the steps first finished.
  Json ToJson() const {
    Json::List steps;
    for (const Total& total : totals_) {
      steps.push_back(Json::Object({{"node", total.node},
                                    {"op", executor::OpNames()[total.op]},
                                    {"calls", total.calls},
                                    {"seconds", 1e-9 * static_cast<double>(total.ns)}}));
    }
    return steps;
  }

 private:
  struct Total {
    std::string node;
    size_t op = 0;
    int64_t calls = 0;
    int64_t ns = 0;
  };

  std::map<std::pair<std::string, size_t>, size_t> indices_;
  std::vector<Total> totals_;
};

// The reports of a few large models. The newest is kept whatever its size.
constexpr size_t kMostRecentBytes = 2 << 20;

struct Recording {
  std::mutex mutex;
  bool on = false;
  Json::List graphs;
  StepTotals steps;
  std::deque<std::string> recent;  // As text, which takes a fraction of the memory.
  size_t recent_bytes = 0;
};

Recording& GetRecording() {
  static auto& recording = *new Recording;  // Outlives the threads that run at exit.
  return recording;
}

}  // namespace

void StartRecording() {
  Recording& recording = GetRecording();
  const std::lock_guard lock(recording.mutex);
  executor::StopListening(recording.steps);
  recording.on = true;
  recording.graphs.clear();
  recording.steps = {};
  executor::StartListening(recording.steps);
}

std::string StopRecording() {
  Recording& recording = GetRecording();
  const std::lock_guard lock(recording.mutex);
  executor::StopListening(recording.steps);
  recording.on = false;
  return Json::Object({{"graphs", recording.graphs}, {"steps", recording.steps.ToJson()}}).Text();
}

void RecordGraph(const Json& graph) {
  Recording& recording = GetRecording();
  const std::lock_guard lock(recording.mutex);
  if (recording.on) recording.graphs.push_back(graph);
  const auto is_empty = [](const Json::Member& list) { return list.value.items().empty(); };
  if (std::ranges::all_of(graph.members(), is_empty)) return;
  const std::string report = graph.Text();
  recording.recent_bytes += recording.recent.emplace_back(report).size();
  for (; recording.recent_bytes > std::max(kMostRecentBytes, report.size());
       recording.recent.pop_front())
    recording.recent_bytes -= recording.recent.front().size();
}

std::string RecentGraphs() {
  Recording& recording = GetRecording();
  const std::lock_guard lock(recording.mutex);
  Json::List graphs;
  for (const std::string& report : recording.recent) graphs.push_back(Json::Parse(report));
  return Json(graphs).Text();
}

}  // namespace zentf
