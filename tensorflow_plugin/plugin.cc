// The entry points that TensorFlow calls, in this order, each time that it loads the library.
#include <atomic>
#include <cstdint>
#include <string>

#include "engine/base/text.h"
#include "tensorflow_plugin/c_api.h"
#include "tensorflow_plugin/graph_pass.h"
#include "tensorflow_plugin/profiler.h"
#include "tensorflow_plugin/startup.h"
#include "tensorflow_plugin/tf/types.h"

namespace zentf {
namespace {

// TF_InitGraph cannot decline, and aborts on a device type that is taken. So we decline by naming
// one that no graph uses, and that no other load or copy will name.
const char* UnusedDeviceType() {
  auto* name = new std::string;
  *name = StrCat("ZENTF_UNUSED_", reinterpret_cast<uintptr_t>(name));
  return name->c_str();
}

}  // namespace

extern "C" {

ZENTF_EXPORT void TF_InitKernel() { Activate(); }

ZENTF_EXPORT void TF_InitGraph(tf::TP_OptimizerRegistrationParams* params,
                               tf::TF_Status* /*status*/) {
  static std::atomic_flag registered;
  DescribeGraphPass(Activate() && !registered.test_and_set() ? "CPU" : UnusedDeviceType(), *params);
}

ZENTF_EXPORT void TF_InitProfiler(tf::TF_ProfilerRegistrationParams* params,
                                  tf::TF_Status* /*status*/) {
  static std::atomic_flag registered;
  DescribeProfiler(Activate() && !registered.test_and_set(), *params);
}

}  // extern "C"

}  // namespace zentf
