#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <vector>

namespace zentf {

inline constexpr size_t kHugePage = size_t{2} << 20;

// Huge pages spare the TLB, but touching one byte makes all of a page resident.
enum class Pages { kHuge, kSmall };

// `bytes`, a multiple of the small page, aligned to a huge one. Free it with munmap.
char* MapPages(size_t bytes, Pages pages);

// Hands out the lowest free addresses of a few large mappings on huge pages. A tensor therefore
// lands where the ones before it were, whatever its size: on pages that are already mapped and
// likely still in the cache. Only as much is ever touched as was live at one time, plus gaps.
class Arena {
 public:
  // Free pages beyond `idle_limit` bytes go back to the system, wherever they lie.
  explicit Arena(size_t idle_limit) : idle_limit_(idle_limit) {}

  void LowerIdleLimit(size_t idle_limit);

  // For the mappings that it makes from now on.
  void UsePages(Pages pages);

  // `bytes` is a multiple of the cache line, and the same in both calls.
  char* Allocate(size_t bytes);
  void Free(char* address, size_t bytes);

  // How far into the arena it has allocated since the last time that this was asked.
  size_t TakeReach();

  // Gives back every free page that lies further in than `reach`.
  void Trim(size_t reach = 0);

  size_t live_bytes() const { return live_bytes_.load(std::memory_order_relaxed); }

  // A fork must not copy the arena in the middle of a change.
  std::mutex& mutex() { return mutex_; }

 private:
  struct Span {
    char* begin;
    char* end;

    char* touched_end;  // No page after it is resident.

    size_t size() const { return end - begin; }
    size_t touched() const { return touched_end - begin; }
  };
  struct Mapping {
    Span whole;
    std::vector<Span> free;  // In address order, none adjacent.

    bool idle() const { return free.size() == 1 && free[0].size() == whole.size(); }
  };

  static void GiveBack(Span& span, char* from);
  void GiveBackExcess();
  void UnmapIdle(size_t reach);

  size_t idle_limit_;
  Pages pages_ = Pages::kHuge;
  std::mutex mutex_;
  std::vector<Mapping> mappings_;
  std::atomic<size_t> live_bytes_ = 0;  // Written under the lock.
  size_t mapped_bytes_ = 0;
  size_t reach_ = 0;
};

}  // namespace zentf
