// What the planners expect of a call, step by step. In a rehearsal each call is planned for a
// topology that need not be this machine's, runs on its caller's thread alone, and adds to this.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/runtime/team.h"

namespace zentf {

class Forecast {
 public:
  struct Step {
    std::string node = {};
    size_t op = 0;
    int shards = 1;
    int threads = 1;  // Of its widest launch, in one shard.
    int64_t tasks = 1;
    double elapsed = 0;
    double busy = 0;
  };

  // The launches since the last step ended are the next one's.
  void Add(const Launch& launch);
  void EndStep(std::string_view node, size_t op);

  void Append(const Forecast& later);
  void AppendSideBySide(std::span<const Forecast> parts);

  // In the order in which they first ended. One that ran again is summed.
  std::span<const Step> steps() const { return steps_; }
  double elapsed() const;

 private:
  void Merge(const Step& step);

  Step open_;
  std::vector<Step> steps_;
  std::map<std::pair<std::string, size_t>, size_t> indices_;
};

void StartRehearsal(const Seating& seating);
Forecast EndRehearsal();

// For callers. None unless a rehearsal is on.
std::optional<Seating> RehearsedSeating();
void ReportToRehearsal(const Forecast& forecast);

}  // namespace zentf
