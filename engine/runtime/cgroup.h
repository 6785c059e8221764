#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace zentf {

// The folders whose files may limit this process through `controller`, such as "cpu": those of its
// cgroup (v1 or v2) and of every ancestor. `root` is put before /proc and /sys, for tests.
std::vector<std::string> CgroupFolders(std::string_view controller, const std::string& root);

}  // namespace zentf
