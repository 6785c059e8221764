#include "engine/runtime/cgroup.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/runtime/system_file.h"

namespace zentf {

std::vector<std::string> CgroupFolders(std::string_view controller, const std::string& root) {
  std::vector<std::string> folders;
  const std::string lines = ReadSystemFile(root + "/proc/self/cgroup");
  for (size_t begin = 0, end = 0; begin < lines.size(); begin = end + 1) {
    // "id:controllers:path", where v2 names no controllers.
    end = std::min(lines.find('\n', begin), lines.size());
    const std::string_view line = std::string_view(lines).substr(begin, end - begin);
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string_view controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() &&
        StrCat(",", controllers, ",").find(StrCat(",", controller, ",")) == std::string::npos) {
      continue;
    }
    // A container may see its own cgroup at the top of the mount, so every ancestor is tried.
    for (std::string_view path = line.substr(second + 1);; path = path.substr(0, path.rfind('/'))) {
      folders.push_back(StrCat(root, "/sys/fs/cgroup/", controllers, path));
      if (path.find('/') == std::string_view::npos) break;
    }
  }
  return folders;
}

}  // namespace zentf
