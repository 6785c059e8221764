#include "engine/storage/disk_cache.h"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <system_error>
#include <tuple>
#include <vector>

#include "engine/base/hash.h"
#include "engine/base/log.h"
#include "engine/base/settings.h"
#include "engine/base/text.h"
#include "engine/storage/checksum.h"

namespace zentf::storage {
namespace {

// Nothing else is ever deleted, since the folder may be one of the user's own.
constexpr std::string_view kEntryPrefix = "zentf-entry-";

// Other processes add entries too, so the folder is measured again after this part of its limit.
constexpr int64_t kMeasurementsPerFill = 16;

// The entries hold a user's weights, so the folders that we make are private.
void MakeFolders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

// A cache should not be what fills a disk, and a file above the process's limit would end it.
bool SystemHasRoom(const std::string& folder, int64_t bytes) {
  struct statvfs disk = {};
  rlimit file_size = {};
  return statvfs(folder.c_str(), &disk) == 0 && getrlimit(RLIMIT_FSIZE, &file_size) == 0 &&
         static_cast<uint64_t>(bytes) <=
             std::min<uint64_t>(disk.f_bavail * disk.f_frsize / 2, file_size.rlim_cur);
}

// Anyone who can write an entry decides a model's answers.
bool IsTrusted(const struct stat& status) {
  return S_ISREG(status.st_mode) && (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

std::shared_ptr<DiskCache> DiskCache::FromEnvironment() {
  const CacheSettings settings = ReadCacheSettings();
  return std::make_shared<DiskCache>(settings.most_bytes > 0 ? settings.folder : "",
                                     settings.most_bytes);
}

std::string DiskCache::PathOf(std::string_view key) const {
  char digits[33];
  std::snprintf(digits, sizeof(digits), "%016" PRIx64 "%016" PRIx64, Xxh64(key, 0), Xxh64(key, 1));
  return StrCat(folder_, "/", kEntryPrefix, digits);
}

std::shared_ptr<const Mapping> DiskCache::Use(const std::string& path, const File& file) {
  futimens(file.descriptor(), nullptr);
  const std::scoped_lock lock(mutex_);
  in_use_.insert(path);
  return std::make_shared<Mapping>(file);
}

std::shared_ptr<const Mapping> DiskCache::Find(const Context& context, std::string_view key) {
  if (folder_.empty()) return nullptr;
  const std::string path = PathOf(key);
  try {
    const File file = File::Open(path);
    if (IsTrusted(file.Status()) && VerifiedChecksum(context, file)) return Use(path, file);
    unlink(path.c_str());
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): mostly, there is none yet.
  }
  return nullptr;
}

std::shared_ptr<const Mapping> DiskCache::Add(const Context& context, std::string_view key,
                                              std::span<const std::string_view> contents) {
  int64_t bytes = 0;
  for (const std::string_view part : contents) bytes += std::ssize(part);
  if (folder_.empty() || !MakeRoom(bytes + kChecksumBytes)) return nullptr;
  const std::string path = PathOf(key);
  std::string temporary = path + ".XXXXXX";
  std::shared_ptr<const Mapping> entry;
  try {
    const File file = File::CreateUnique(temporary);
    file.Append(contents);
    const uint64_t checksum = ChecksumOf(context, file, bytes);
    const std::string_view ending(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
    file.Append({&ending, 1});
    if (link(temporary.c_str(), path.c_str()) != 0) entry = Find(context, key);
    if (entry == nullptr) entry = Use(path, file);
  } catch (const std::system_error& error) {
    Log(LogLevel::kInfo, StrCat("cannot write to the cache in ", folder_, ": ", error.what()));
  }
  unlink(temporary.c_str());
  return entry;
}

std::shared_ptr<const Mapping> DiskCache::Spill(std::string_view bytes) const {
  constexpr size_t kLeastBytes = 64 << 10;  // Fewer are not worth a file and a mapping.
  if (folder_.empty() || bytes.size() < kLeastBytes) return nullptr;
  MakeFolders(folder_);
  if (!SystemHasRoom(folder_, std::ssize(bytes))) return nullptr;
  try {
    const File file = File::CreateUnnamed(folder_);
    file.Append({&bytes, 1});
    return std::make_shared<Mapping>(file);
  } catch (const std::system_error& error) {
    Log(LogLevel::kInfo, StrCat("cannot write to ", folder_, ": ", error.what()));
    return nullptr;
  }
}

bool DiskCache::MakeRoom(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes > most_bytes_) return false;
  if (bytes > room_) {
    MakeFolders(folder_);
    const int64_t vacant = most_bytes_ - EvictDownTo(most_bytes_ - bytes);
    room_ = std::min(vacant, bytes + most_bytes_ / kMeasurementsPerFill);
  }
  if (bytes > room_ || !SystemHasRoom(folder_, bytes)) return false;
  room_ -= bytes;
  return true;
}

// Gives the bytes that are left. The temporary files of a crash are evicted like any others.
int64_t DiskCache::EvictDownTo(int64_t bytes) const {
  struct Entry {
    timespec used;
    int64_t bytes;
    std::string path;
  };
  std::vector<Entry> entries;
  int64_t total = 0;
  const auto close_folder = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(folder_.c_str()));
  while (const dirent* each = folder != nullptr ? readdir(folder.get()) : nullptr) {
    std::string path = StrCat(folder_, "/", each->d_name);
    struct stat status = {};
    if (!std::string_view(each->d_name).starts_with(kEntryPrefix) ||
        lstat(path.c_str(), &status) != 0) {
      continue;
    }
    total += status.st_size;
    if (!in_use_.contains(path))
      entries.push_back({status.st_mtim, status.st_size, std::move(path)});
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) {
    return std::tuple(entry.used.tv_sec, entry.used.tv_nsec);
  });
  for (const Entry& entry : entries) {
    if (total > bytes && (unlink(entry.path.c_str()) == 0 || errno == ENOENT)) total -= entry.bytes;
  }
  return total;
}

}  // namespace zentf::storage
