#include "tensorflow_plugin/startup.h"

#include <atomic>
#include <exception>
#include <string>

#include "engine/base/log.h"
#include "engine/base/settings.h"
#include "engine/base/text.h"
#include "engine/base/version.h"
#include "tensorflow_plugin/other_plugins.h"
#include "tensorflow_plugin/tf/api.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf {
namespace {

std::atomic<const char*> inactive_reason =
    "TensorFlow has not loaded this copy of the plugin. Python loads it on 'import tensorflow' "
    "if both are in the same environment; other hosts call TF_LoadPluggableDeviceLibrary";

// Empty if nothing stands in the way.
std::string Obstacle() {
  if (!GetSettings().graphs) return "TF_ENABLE_ZENDNN_OPTS is 0; unset it to use the plugin";
  if (const std::optional<OtherPlugin> other = FindOtherPlugin()) {
    return other->is_zentf ? StrCat("another copy of the plugin is active: ", other->path)
                           : StrCat("TensorFlow allows one graph plugin for the CPU, and ",
                                    other->path, " may be one; uninstall it to use zentf");
  }
  if (const std::string_view missing = tf::FindFunctions(); !missing.empty()) {
    return StrCat("this TensorFlow lacks ", missing, "; the plugin needs release 2.16 or later");
  }
  if (!KernelsAreWanted()) {
    return "this CPU lacks AVX2 or FMA, so TensorFlow's own kernels are faster; "
           "ZENTF_ISA=portable uses ours regardless";
  }
  return {};
}

bool Decide() {
  std::string obstacle;
  try {
    obstacle = Obstacle();
    if (obstacle.empty()) tf_ops::RegisterRegion();
    if (obstacle.empty()) {
      tf_ops::RegisterOpenCall();
      tf_ops::RegisterWatchVariables();
    }
    if (obstacle.empty()) tf_ops::RegisterSliceAssign();
    if (obstacle.empty() && Enabled(Feature::kWeightCache)) tf_ops::RegisterInPlaceKernels();
    if (obstacle.empty() && GetSettings().eager) tf_ops::RegisterEagerKernels();
  } catch (const std::exception& error) {
    obstacle = StrCat("the kernels could not be registered: ", error.what());
  }
  if (obstacle.empty()) {
    inactive_reason = "";
    Log(LogLevel::kDebug, StrCat("version ", kVersion, " is active, using ", NameOf(ActiveIsa())));
    return true;
  }
  // One who turned the plugin off needs no warning.
  Log(GetSettings().graphs ? LogLevel::kWarning : LogLevel::kDebug,
      StrCat("standing down: ", obstacle));
  static const auto& kept = *new std::string(obstacle);
  inactive_reason = kept.c_str();
  return false;
}

}  // namespace

bool Activate() {
  static const bool active = Decide();
  return active;
}

const char* InactiveReason() { return inactive_reason; }

}  // namespace zentf
