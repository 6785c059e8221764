#include "tensorflow_plugin/lowering/placement.h"

#include <algorithm>
#include <cstdlib>

#include "engine/base/text.h"

namespace zentf::lowering {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

std::string_view Environment(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? text : "";
}

std::string_view After(std::string_view text, std::string_view skipped) {
  return text.substr(std::min(text.find_first_not_of(skipped), text.size()));
}

// The JSON text that follows the first such key.
std::string_view ValueOf(std::string_view json, std::string_view key) {
  const std::string quoted = StrCat("\"", key, "\"");
  for (size_t at = json.find(quoted); at != std::string_view::npos;
       at = json.find(quoted, at + 1)) {
    const std::string_view rest = After(json.substr(at + quoted.size()), kSpace);
    if (rest.starts_with(':')) return After(rest.substr(1), kSpace);
  }
  return {};
}

// A string or a number at the start of the text.
std::string_view WordAt(std::string_view json) {
  json = After(json, "\"");
  return json.substr(0, json.find_first_of("\",} \t\r\n"));
}

}  // namespace

bool IsPlaced(std::string_view device) {
  return device.starts_with("/job:") && device.find("/replica:") != std::string_view::npos &&
         device.find("/task:") != std::string_view::npos;
}

bool IsCpu(std::string_view device) {
  return device.find("/device:CPU:") != std::string_view::npos ||
         device.find("/cpu:") != std::string_view::npos;
}

KnownTasks::KnownTasks() : prefixes_{"/job:localhost/replica:0/task:0/"} {
  std::string_view task = ValueOf(Environment("TF_CONFIG"), "task");
  task = task.substr(0, task.find('}'));
  prefixes_.push_back(StrCat("/job:", WordAt(ValueOf(task, "type")),
                             "/replica:0/task:", WordAt(ValueOf(task, "index")), "/"));
  for (std::string_view jobs = Environment("ZENTF_JOBS"); !(jobs = After(jobs, ", ")).empty();) {
    const std::string_view job = jobs.substr(0, jobs.find_first_of(", "));
    prefixes_.push_back(StrCat("/job:", job, "/"));
    jobs.remove_prefix(job.size());
  }
}

bool KnownTasks::Include(std::string_view device) const {
  return std::any_of(prefixes_.begin(), prefixes_.end(),
                     [&](const std::string& prefix) { return device.starts_with(prefix); });
}

}  // namespace zentf::lowering
