// A bounded folder of files that processes map and share. Any of them may be deleted at any time.
//
// No process ever waits for another, and an entry never changes once it has its name:
//
// - It is written under a temporary name, and then linked to its own. If two workers make the same
//   entry at once, the second link fails, and that worker maps the first one's file.
// - It ends in a checksum, which each process verifies before it maps the file. After a crash or a
//   power cut, an entry that is not whole is deleted and made again.
// - When the folder is full, the entries that were used longest ago are unlinked. A process that
//   has mapped one keeps it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "engine/runtime/context.h"
#include "engine/storage/mapping.h"

namespace zentf::storage {

// Many threads may use it at once. It throws nothing for a folder that is missing, full or
// read-only, and just has no entry to give.
class DiskCache {
 public:
  // With an empty `folder` it keeps nothing.
  DiskCache(std::string folder, int64_t most_bytes)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  // As ZENTF_CACHE_DIR and ZENTF_CACHE_MB say now.
  static std::shared_ptr<DiskCache> FromEnvironment();

  int64_t most_bytes() const { return most_bytes_; }

  // `key` must hold everything on which the contents depend. Both give the contents and the
  // checksum after them, or null.
  std::shared_ptr<const Mapping> Find(const Context& context, std::string_view key);
  std::shared_ptr<const Mapping> Add(const Context& context, std::string_view key,
                                     std::span<const std::string_view> contents);

  // Copies the bytes to a file without a name, which no other process sees and which goes with the
  // mapping. It is no entry, and does not count as one. Null if they are few, or there is no room.
  std::shared_ptr<const Mapping> Spill(std::string_view bytes) const;

 private:
  std::string PathOf(std::string_view key) const;
  std::shared_ptr<const Mapping> Use(const std::string& path, const File& file);
  bool MakeRoom(int64_t bytes);
  int64_t EvictDownTo(int64_t bytes) const;

  const std::string folder_;
  const int64_t most_bytes_;
  std::mutex mutex_;
  std::set<std::string> in_use_;  // A model that is larger than the cache must not evict itself.
  int64_t room_ = 0;              // What may be added before the folder is measured again.
};

}  // namespace zentf::storage
