#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace zentf::storage {

// An open file. Every failure is a std::system_error.
class File {
 public:
  static File Open(const std::string& path);  // For reading.
  // A new file that only its owner may read. The "XXXXXX" at the end of `path` is replaced.
  static File CreateUnique(std::string& path);
  // One in that folder that has no name, and so is gone once it is closed and unmapped.
  static File CreateUnnamed(const std::string& folder);

  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~File();

  int descriptor() const { return descriptor_; }
  struct stat Status() const;
  int64_t size() const { return Status().st_size; }

  // Many threads may read at once.
  void Read(int64_t offset, std::span<char> bytes) const;

  // In as few writes as possible, which lets Linux keep the file in huge pages.
  void Append(std::span<const std::string_view> parts) const;

 private:
  explicit File(int descriptor);

  int descriptor_;
};

}  // namespace zentf::storage
