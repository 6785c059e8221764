#include "engine/storage/mapping.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <mutex>
#include <system_error>

namespace zentf::storage {
namespace {

// Reading one byte may map its neighbours too, up to a huge page of them.
constexpr uintptr_t kMostMappedAtOnce = 2 << 20;

struct Mappings {
  std::mutex mutex;
  std::map<uintptr_t, uintptr_t> start_by_end;
};

Mappings& AllMappings() {
  static Mappings& mappings = *new Mappings;  // Models may outlive static objects.
  return mappings;
}

}  // namespace

Mapping::Mapping(const File& file) {
  const auto size = static_cast<size_t>(file.size());
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  madvise(start, size, MADV_HUGEPAGE);
  bytes_ = {static_cast<const char*>(start), size};
  const std::scoped_lock lock(AllMappings().mutex);
  AllMappings().start_by_end[reinterpret_cast<uintptr_t>(start) + size] =
      reinterpret_cast<uintptr_t>(start);
}

Mapping::~Mapping() {
  const std::scoped_lock lock(AllMappings().mutex);
  AllMappings().start_by_end.erase(reinterpret_cast<uintptr_t>(bytes_.data()) + bytes_.size());
  munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void Mapping::CopyTo(char* copy) const {
  for (size_t at = 0; at < bytes_.size(); at += kMostMappedAtOnce) {
    const std::string_view piece = bytes_.substr(at, kMostMappedAtOnce);
    std::ranges::copy(piece, copy + at);
    ReleaseIfMapped(piece.data(), piece.size());
  }
}

void ReleaseIfMapped(const void* data, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  Mappings& mappings = AllMappings();
  const std::scoped_lock lock(mappings.mutex);
  const auto found = mappings.start_by_end.upper_bound(address);
  if (found == mappings.start_by_end.end() || found->second > address) return;
  const uintptr_t begin = std::max(found->second, address & ~(kMostMappedAtOnce - 1));
  const uintptr_t end = std::min(found->first, ((address + bytes) | (kMostMappedAtOnce - 1)) + 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
}

}  // namespace zentf::storage
