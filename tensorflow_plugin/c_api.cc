#include "tensorflow_plugin/c_api.h"

#include <dlfcn.h>

#include <algorithm>
#include <string>

#include "engine/api/recording.h"
#include "engine/base/cpu.h"
#include "engine/base/settings.h"
#include "engine/base/version.h"
#include "engine/executor/trace.h"
#include "tensorflow_plugin/startup.h"
#include "tensorflow_plugin/tf_ops/thread_budget.h"

const char* zentf_version() { return zentf::kVersion; }

const char* zentf_library_path() {
  static const char kInThisLibrary = 0;
  Dl_info library = {};
  return dladdr(&kInThisLibrary, &library) != 0 ? library.dli_fname : "";
}

// The names are literals, so they end in a zero.
const char* zentf_isa() { return zentf::NameOf(zentf::ActiveIsa()).data(); }

const char* zentf_cpu_name() { return zentf::GetCpu().name.c_str(); }

int zentf_thread_budget() { return zentf::tf_ops::ThreadBudget().threads; }

int zentf_active() { return *zentf::InactiveReason() == '\0' ? 1 : 0; }

const char* zentf_inactive_reason() { return zentf::InactiveReason(); }

const char* zentf_op_name(int index) {
  const auto names = zentf::executor::OpNames();
  return index >= 0 && index < std::ssize(names) ? names[index].c_str() : nullptr;
}

uint64_t zentf_kernel_calls(const char* op_name) {
  if (op_name == nullptr) return 0;
  const auto names = zentf::executor::OpNames();
  const auto found = std::find(names.begin(), names.end(), op_name);
  return found != names.end() ? zentf::executor::CallsOf(found - names.begin()) : 0;
}

void zentf_start_recording() { zentf::StartRecording(); }

const char* zentf_stop_recording() {
  thread_local std::string json;
  json = zentf::StopRecording();
  return json.c_str();
}
