#include "tensorflow_plugin/profiler.h"

#include <algorithm>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "engine/base/text.h"
#include "engine/executor/trace.h"
#include "tensorflow_plugin/graphdef/wire.h"

namespace zentf {
namespace {

// Field numbers of xplane.proto.
enum : uint32_t { kSpacePlanes = 1 };
enum : uint32_t { kPlaneName = 2, kPlaneLines = 3, kPlaneEventMetadata = 4 };
enum : uint32_t { kLineId = 1, kLineName = 2, kLineTimestampNs = 3, kLineEvents = 4 };
enum : uint32_t { kEventMetadataId = 1, kEventOffsetPs = 2, kEventDurationPs = 3 };
enum : uint32_t { kMetadataId = 1, kMetadataName = 2 };
enum : uint32_t { kEntryKey = 1, kEntryValue = 2 };

// Bounds the memory of a long profile, at about what the trace viewer can show.
constexpr int64_t kMaxEvents = 2'000'000;

// One line of events for each thread. TensorFlow merges them into the host's threads by their ids.
class Timeline : public executor::StepListener {
 public:
  void OnStep(const executor::StepTiming& timing) override {
    if (events_++ >= kMaxEvents) return;
    const int64_t thread = std::hash<std::thread::id>()(std::this_thread::get_id());
    // The profiler's tools take "name:Type" for an op.
    const std::string name = StrCat(timing.node, ":", executor::OpNames()[timing.op]);
    const uint64_t id = ids_.try_emplace(name, ids_.size() + 1).first->second;
    lines_[thread].push_back({id, timing.start_ns, timing.total_ns});
  }

  std::string ToXSpace() {
    if (lines_.empty()) return {};
    wire::Writer plane;
    plane.Bytes(kPlaneName, "/host:CPU");
    for (auto& [thread, events] : lines_) plane.Bytes(kPlaneLines, ToXLine(thread, events));
    for (const auto& [name, id] : ids_) {
      wire::Writer metadata;
      metadata.Integer(kMetadataId, id).Bytes(kMetadataName, name);
      plane.Bytes(kPlaneEventMetadata,
                  wire::Writer().Integer(kEntryKey, id).Bytes(kEntryValue, metadata.str()).str());
    }
    return wire::Writer().Bytes(kSpacePlanes, plane.str()).Release();
  }

 private:
  struct Event {
    uint64_t id;
    int64_t start_ns;
    int64_t duration_ns;
  };

  static std::string ToXLine(int64_t thread, std::vector<Event>& events) {
    // A loop finishes after the steps in it, but starts before them.
    std::sort(events.begin(), events.end(),
              [](Event a, Event b) { return a.start_ns < b.start_ns; });
    const int64_t origin_ns = events.front().start_ns;
    wire::Writer line;
    line.Integer(kLineId, thread).Bytes(kLineName, "zentf").Integer(kLineTimestampNs, origin_ns);
    for (const Event& event : events) {
      line.Bytes(kLineEvents, wire::Writer()
                                  .Integer(kEventMetadataId, event.id)
                                  .Integer(kEventOffsetPs, (event.start_ns - origin_ns) * 1000)
                                  .Integer(kEventDurationPs, event.duration_ns * 1000)
                                  .str());
    }
    return line.Release();
  }

  int64_t events_ = 0;
  std::map<std::string, uint64_t> ids_;
  std::map<int64_t, std::vector<Event>> lines_;
};

// TensorFlow runs one profile at a time.
struct Profile {
  Timeline timeline;
  std::string xspace;
};

Profile* ProfileOf(const tf::TP_Profiler* profiler) { return static_cast<Profile*>(profiler->ext); }

void Start(const tf::TP_Profiler* profiler, tf::TF_Status* /*status*/) {
  if (Profile* profile = ProfileOf(profiler)) executor::StartListening(profile->timeline);
}

void Stop(const tf::TP_Profiler* profiler, tf::TF_Status* /*status*/) {
  Profile* profile = ProfileOf(profiler);
  if (profile == nullptr) return;
  executor::StopListening(profile->timeline);
  profile->xspace = std::exchange(profile->timeline, {}).ToXSpace();
}

// Called first without a buffer, for the size.
void Collect(const tf::TP_Profiler* profiler, uint8_t* buffer, size_t* size,
             tf::TF_Status* /*status*/) {
  Profile* profile = ProfileOf(profiler);
  if (buffer == nullptr) {
    *size = profile != nullptr ? profile->xspace.size() : 0;
  } else if (profile != nullptr) {
    const std::string xspace = std::exchange(profile->xspace, {});
    std::copy_n(xspace.data(), std::min(*size, xspace.size()), buffer);
  }
}

}  // namespace

void DescribeProfiler(bool working, tf::TF_ProfilerRegistrationParams& params) {
  params.struct_size = sizeof(params);
  // The profile is never freed: kernels may still run while the process exits.
  *params.profiler = {sizeof(tf::TP_Profiler), working ? new Profile : nullptr, "CPU"};
  *params.profiler_fns = {sizeof(tf::TP_ProfilerFns), nullptr, Start, Stop, Collect};
  params.destroy_profiler = [](tf::TP_Profiler*) {};
  params.destroy_profiler_fns = [](tf::TP_ProfilerFns*) {};
}

}  // namespace zentf
