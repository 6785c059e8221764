// The entry points that ONNX Runtime calls when a program registers the library.
#include <algorithm>
#include <span>

#include "engine/base/version.h"
#include "onnxruntime_plugin/ort/api.h"
#include "onnxruntime_plugin/provider/provider.h"

namespace zentf::onnx {
namespace {

using namespace ort;

// We run on all of the process's CPUs, however many devices ONNX Runtime lists for them.
OrtStatus* OfferCpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                    OrtEpDevice** offered, size_t room, size_t* found) {
  const std::span all(devices, count);
  const auto cpu = std::ranges::find(all, OrtHardwareDeviceType_CPU, HardwareDevice_Type);
  *found = cpu != all.end() && room > 0 ? 1 : 0;
  return *found > 0 ? CreateEpDevice(factory, *cpu, nullptr, nullptr, offered) : nullptr;
}

OrtStatus* CreateProvider(OrtEpFactory* /*factory*/, const OrtHardwareDevice* const* /*devices*/,
                          const OrtKeyValuePairs* const* /*metadata*/, size_t /*count*/,
                          const OrtSessionOptions* options, const OrtLogger* /*logger*/,
                          OrtEp** provider) {
  return StatusOf([&] { *provider = new Provider(ProviderOptions::Of(options)); });
}

// Our tensors are the CPU's, so there is no allocator or transfer of ours.
constinit OrtEpFactory factory = {
    .GetName = [](const OrtEpFactory*) -> const char* { return kProviderName; },
    .GetVendor = [](const OrtEpFactory*) { return "zentf"; },
    .GetSupportedDevices = OfferCpu,
    .CreateEp = CreateProvider,
    .ReleaseEp = [](OrtEpFactory*, OrtEp* provider) { delete static_cast<Provider*>(provider); },
    .GetVendorId = [](const OrtEpFactory*) { return uint32_t{0}; },
    .GetVersion = [](const OrtEpFactory*) -> const char* { return kVersion; },
    .CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                          OrtAllocator** allocator) -> OrtStatus* {
      *allocator = nullptr;
      return nullptr;
    },
    .ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) {},
    .CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    },
    .IsStreamAware = [](const OrtEpFactory*) { return false; }};

}  // namespace

extern "C" {

[[gnu::visibility("default")]] OrtStatus* CreateEpFactories(const char* /*registered_name*/,
                                                            const OrtApiBase* base,
                                                            const OrtLogger* /*logger*/,
                                                            OrtEpFactory** factories, size_t room,
                                                            size_t* count) {
  if (OrtStatus* too_old = FindFunctions(*base)) return too_old;
  *count = std::min<size_t>(room, 1);
  if (*count > 0) factories[0] = &factory;
  return nullptr;
}

[[gnu::visibility("default")]] OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) {
  return nullptr;
}

}  // extern "C"

}  // namespace zentf::onnx
