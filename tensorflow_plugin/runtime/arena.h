#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

namespace zentf {

// Hands out the lowest free addresses of a few large mappings on huge pages. A tensor therefore
// lands where the ones before it were, whatever its size: on pages that are already mapped and
// likely still in the cache. Only as much is ever touched as was live at one time, plus gaps.
class Arena {
 public:
  // Mappings that are wholly free are returned once they add up to more than `idle_limit` bytes.
  explicit Arena(size_t idle_limit) : idle_limit_(idle_limit) {}

  // `bytes` is a multiple of the cache line, and the same in both calls.
  char* Allocate(size_t bytes);
  void Free(char* address, size_t bytes);

  void Trim();
  size_t live_bytes();

  // A fork must not copy the arena in the middle of a change.
  std::mutex& mutex() { return mutex_; }

 private:
  struct Span {
    char* begin;
    char* end;

    size_t size() const { return end - begin; }
  };
  struct Mapping {
    Span whole;
    std::vector<Span> free;  // In address order, none adjacent.

    bool idle() const { return free.size() == 1 && free[0].size() == whole.size(); }
  };

  void UnmapIdle(size_t keep_bytes);

  const size_t idle_limit_;
  std::mutex mutex_;
  std::vector<Mapping> mappings_;
  size_t live_bytes_ = 0;
};

inline constexpr size_t kHugePage = size_t{2} << 20;

// `bytes`, a multiple of kHugePage, aligned to one. Free it with munmap.
char* MapHugePages(size_t bytes);

}  // namespace zentf
