// What a node's device says about whether our op may stand there.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace zentf::lowering {

// Whether it names a job, a replica and a task, as every device does in a graph that is to be run.
bool IsPlaced(std::string_view device);

bool IsCpu(std::string_view device);

// A cluster's graph is optimised in one process and run in others, which may lack the plugin. Only
// this process is known to have it, and the jobs that ZENTF_JOBS names.
class KnownTasks {
 public:
  KnownTasks();  // Reads the environment, where programs set TF_CONFIG after importing TensorFlow.

  bool Include(std::string_view device) const;

 private:
  std::vector<std::string> prefixes_;
};

}  // namespace zentf::lowering
