#include "tensorflow_plugin/tf/api.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <initializer_list>
#include <new>
#include <string>

#include "engine/base/text.h"
#include "tensorflow_plugin/tf/status.h"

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

// The names of all the symbols that a library defines or needs, each ended by a zero.
std::string_view SymbolNamesOf(void* library) {
  link_map* map = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  uintptr_t table = 0;
  size_t size = 0;
  for (const ElfW(Dyn)* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) table = entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
  }
  if (table < map->l_addr) table += map->l_addr;  // Not every loader relocates the entry.
  return {reinterpret_cast<const char*>(table), size};
}

// tsl::mutex had functions of its own. In later releases it calls those of absl::Mutex, whose names
// hold the date of Abseil's release. Other libraries bring other releases of Abseil, so only
// TensorFlow's own library is searched.
void BindMutex() {
  Dl_info place = {};
  if (dladdr(reinterpret_cast<void*>(TF_NewTensor), &place) == 0) return;
  void* library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  using Names = std::array<const char*, 4>;
  constexpr Names kStandardNames = {"4lockEv", "6unlockEv", "11lock_sharedEv", "13unlock_sharedEv"};
  constexpr Names kOlderNames = {"4LockEv", "6UnlockEv", "10ReaderLockEv", "12ReaderUnlockEv"};
  const auto bind = [&](const std::string& type, const Names& methods, size_t bytes) {
    std::array<void (*)(void*), 4> found = {};
    std::ranges::transform(methods, found.begin(), [&](const char* method) {
      return reinterpret_cast<void (*)(void*)>(dlsym(library, (type + method).c_str()));
    });
    if (Lock != nullptr || std::ranges::count(found, nullptr) > 0) return;
    Lock = found[0], Unlock = found[1], LockShared = found[2], UnlockShared = found[3];
    mutex_bytes = bytes;
  };
  bind("_ZN3tsl5mutex", kStandardNames, 16);
  constexpr std::string_view kAbseil = "_ZN4absl12lts_";
  constexpr size_t kDigitsOfDate = 8;
  const std::string_view names = SymbolNamesOf(library);
  if (const size_t at = names.find(kAbseil); at != std::string_view::npos) {
    const std::string type = StrCat(names.substr(at, kAbseil.size() + kDigitsOfDate), "5Mutex");
    bind(type, kStandardNames, 8);
    bind(type, kOlderNames, 8);
  }
  dlclose(library);
}

// Depending on how Abseil was compiled, a function returns an absl::Status in memory, as it would
// an AbslStatus, or in a register. This call is harmless both ways, and sets `result` only in the
// first.
bool StatusIsReturnedInMemory() {
  AbslStatus (*copy)(const TF_Status*) = nullptr;
  if (!Bind(copy, "_ZN3tsl19StatusFromTF_StatusEPK10TSL_Status")) return false;
  const Status error, result;
  TF_SetStatus(error.get(), TF_CANCELLED, "");
  new (result.get()) AbslStatus(copy(error.get()));
  return !result.ok();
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
  Bind(IterationOf, "TF_GetIterId");
  if (!missing.empty()) return missing;
  BindMutex();
  if (StatusIsReturnedInMemory()) {
    Bind(LookupResource,
         "_ZN10tensorflow14LookupResourceEPNS_15OpKernelContextERKNS_14ResourceHandleEPPNS_"
         "12ResourceBaseE");
  }
  return {};
}

int Release() {
  const char* (*get_version)() = nullptr;
  const std::string_view version = Bind(get_version, "TF_Version") ? get_version() : "";
  int minor = INT_MAX;
  if (version.starts_with("2.")) std::from_chars(version.begin() + 2, version.end(), minor);
  return minor;
}

}  // namespace zentf::tf
