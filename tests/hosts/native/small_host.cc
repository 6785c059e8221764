// Stands in for TensorFlow, which takes minutes to start under emulation and itself needs AVX.
// `small_host LIBRARY PROGRAM` loads the plugin and prints its state. If it is active, the host
// runs the region in the file PROGRAM, which has no inputs, and prints its one float32 output.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "tensorflow_plugin/tf/types.h"

namespace {

using namespace zentf::tf;

std::string program;
std::vector<float> output;
void* (*create_kernel)(void*);
void (*compute)(void*, void*);

}  // namespace

extern "C" {

void* TF_NewKernelBuilder(char* op, char*, decltype(create_kernel) create, decltype(compute) run,
                          void*) {
  if (std::strcmp(op, "_ZentfRegion") != 0) return nullptr;
  create_kernel = create;
  compute = run;
  return nullptr;
}
void TF_OpKernelConstruction_GetAttrSize(void*, char*, int32_t*, int32_t* bytes, void*) {
  *bytes = static_cast<int32_t>(program.size());
}
void TF_OpKernelConstruction_GetAttrString(void*, char*, char* value, size_t bytes, void*) {
  std::memcpy(value, program.data(), bytes);
}
void* TF_GetRegisteredKernelsForOp(char*, void*) {
  static TF_Buffer none = {};
  return &none;
}

int TF_NumOutputs(void*) { return 1; }
int TF_ExpectedOutputDataType(void*, int) { return 1; }
void* TF_AllocateOutput(void*, int, int, int64_t*, int, size_t bytes, void*) {
  output.resize(bytes / sizeof(float));
  return output.data();
}
void* TF_TensorData(void* tensor) { return tensor; }
void TF_SetStatus(void*, int, const char* message) { std::printf("error: %s\n", message); }

}  // extern "C"

int main(int argc, char** argv) {
  void* plugin = argc == 3 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  std::FILE* file = plugin != nullptr ? std::fopen(argv[2], "rb") : nullptr;
  if (file == nullptr) return 1;
  for (int byte; (byte = std::fgetc(file)) != EOF;) program += static_cast<char>(byte);
  const auto text = [&](const char* name) {
    return reinterpret_cast<const char* (*)()>(dlsym(plugin, name))();
  };

  TP_OptimizerConfigs configs = {};
  TP_Optimizer optimizer = {};
  TP_OptimizerRegistrationParams params = {.optimizer_configs = &configs, .optimizer = &optimizer};
  reinterpret_cast<void (*)()>(dlsym(plugin, "TF_InitKernel"))();
  reinterpret_cast<void (*)(void*, void*)>(dlsym(plugin, "TF_InitGraph"))(&params, nullptr);
  std::printf("%s\n%s\n%s\n", text("zentf_isa"), params.device_type, text("zentf_inactive_reason"));

  if (compute != nullptr) compute(create_kernel(nullptr), nullptr);
  for (const float value : output) std::printf("%g ", value);
}
