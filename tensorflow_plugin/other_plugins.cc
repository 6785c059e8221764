#include "tensorflow_plugin/other_plugins.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <cstdlib>
#include <vector>

namespace zentf {
namespace {

// Python opens every library of a plugin folder before it initialises any.
std::vector<std::string> OpenLibraries() {
  std::vector<std::string> paths;
  const auto add = [](dl_phdr_info* library, size_t /*size*/, void* list) {
    if (*library->dlpi_name != '\0') {
      static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

// Python loads these last, when it would be too late for us to stand down.
std::vector<std::string> AnnouncedLibraries() {
  const char* path = std::getenv("TF_PLUGGABLE_DEVICE_LIBRARY_PATH");
  if (path == nullptr || *path == '\0') return {};
  std::vector<std::string> paths = {path};
  for (const char* pattern : {"/*.so", "/*.so.[0-9]*"}) {
    glob_t matches = {};
    if (glob((paths[0] + pattern).c_str(), 0, nullptr, &matches) == 0) {
      paths.insert(paths.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
    }
    globfree(&matches);
  }
  return paths;
}

std::optional<OtherPlugin> AsRival(const std::string& path, void* library) {
  if (library == nullptr || dlsym(library, "TF_InitGraph") == nullptr) return std::nullopt;
  const auto active = reinterpret_cast<int (*)()>(dlsym(library, "zentf_active"));
  if (active != nullptr && active() == 0) return std::nullopt;  // This copy, among others.
  return OtherPlugin{path, active != nullptr};
}

}  // namespace

std::optional<OtherPlugin> FindOtherPlugin() {
  for (const std::string& path : OpenLibraries()) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    std::optional<OtherPlugin> other = AsRival(path, library);
    if (library != nullptr) dlclose(library);
    if (other) return other;
  }
  for (const std::string& path : AnnouncedLibraries()) {
    // Left open: TensorFlow is about to open it, and it may have registered something by now.
    if (auto other = AsRival(path, dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL))) return other;
  }
  return std::nullopt;
}

}  // namespace zentf
