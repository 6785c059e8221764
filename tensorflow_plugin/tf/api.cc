#include "tensorflow_plugin/tf/api.h"

#include <dlfcn.h>

#include <charconv>
#include <climits>
#include <initializer_list>

namespace zentf::tf {
namespace {

// Python opens TensorFlow's libraries in the global scope, but a JVM does not.
void* Find(const char* name) {
  if (void* symbol = dlsym(RTLD_DEFAULT, name)) return symbol;
  for (const char* library :
       {"libtensorflow_framework.so.2", "libtensorflow_cc.so.2", "libtensorflow.so.2"}) {
    void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    void* symbol = dlsym(handle, name);
    dlclose(handle);
    if (symbol != nullptr) return symbol;
  }
  return nullptr;
}

template <typename Function>
bool Bind(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(Find(name));
  return function != nullptr;
}

}  // namespace

std::string_view FindFunctions() {
  std::string_view missing;
  const auto require = [&](auto*& function, const char* name) {
    if (!Bind(function, name) && missing.empty()) missing = name;
  };
#define ZENTF_BIND(Result, name, parameters) require(name, #name);
  ZENTF_TF_FUNCTIONS(ZENTF_BIND)
#undef ZENTF_BIND
  Bind(EigenDevice,
       "_ZNK10tensorflow15OpKernelContext12eigen_deviceIN5Eigen16ThreadPoolDeviceEEERKT_v");
  Bind(OpDeterminismRequired, "_ZN3tsl21OpDeterminismRequiredEv");
  Bind(ConstructManager, "_ZN3tsl19CancellationManagerC1Ev");
  Bind(CancelManager, "_ZN3tsl19CancellationManager11StartCancelEv");
  Bind(DestroyManager, "_ZN3tsl19CancellationManagerD1Ev");
  return missing;
}

int Release() {
  const char* (*get_version)() = nullptr;
  const std::string_view version = Bind(get_version, "TF_Version") ? get_version() : "";
  int minor = INT_MAX;
  if (version.starts_with("2.")) std::from_chars(version.begin() + 2, version.end(), minor);
  return minor;
}

}  // namespace zentf::tf
