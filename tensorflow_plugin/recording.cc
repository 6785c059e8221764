#include "tensorflow_plugin/recording.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/base/json.h"
#include "engine/base/text.h"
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
  std::string Json() const {
    std::string json;
    for (const Total& total : totals_) {
      json += StrCat(json.empty() ? "" : ",", R"({"node":)", JsonString(total.node), R"(,"op":")",
                     executor::OpNames()[total.op], R"(","calls":)", total.calls, R"(,"seconds":)",
                     total.ns, "e-9}");
    }
    return json;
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
  std::string graphs;
  StepTotals steps;
  std::deque<std::string> recent;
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
  return StrCat(R"({"graphs":[)", recording.graphs, R"(],"steps":[)", recording.steps.Json(), "]}");
}

void RecordGraph(const std::string& report) {
  Recording& recording = GetRecording();
  const std::lock_guard lock(recording.mutex);
  if (recording.on) recording.graphs += StrCat(recording.graphs.empty() ? "" : ",", report);
  if (report.find(R"("node")") == std::string::npos) return;
  recording.recent_bytes += recording.recent.emplace_back(report).size();
  for (; recording.recent_bytes > std::max(kMostRecentBytes, report.size());
       recording.recent.pop_front())
    recording.recent_bytes -= recording.recent.front().size();
}

std::string RecentGraphs() {
  Recording& recording = GetRecording();
  const std::lock_guard lock(recording.mutex);
  std::string list;
  for (const std::string& report : recording.recent)
    list += StrCat(list.empty() ? "" : ",", report);
  return StrCat("[", list, "]");
}

}  // namespace zentf
