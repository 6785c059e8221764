#include "tests/kernels/guarded_memory.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "engine/base/dims.h"
#include "engine/runtime/allocator_hook.h"
#include "engine/runtime/memory.h"

namespace zentf::test {
namespace {

constexpr char kNanByte = static_cast<char>(0xff);

// Mapping anew each time would take most of the tests' time.
std::mutex spare_mutex;
std::multimap<size_t, char*> spare;

char* TakePages(size_t size) {
  const std::scoped_lock lock(spare_mutex);
  if (const auto found = spare.extract(size)) return found.mapped();
  const size_t page = sysconf(_SC_PAGESIZE);
  void* mapping = mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* begin = static_cast<char*>(mapping) + page;
  if (mapping == MAP_FAILED || mprotect(begin, size, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  return begin;
}

std::atomic<int> until_failure = -1, live_blocks = 0;

std::shared_ptr<void> Allocate(size_t bytes) {
  if (until_failure-- == 0) throw std::bad_alloc();
  const GuardedPages pages(bytes);
  ++live_blocks;
  return {pages.end - RoundUp(bytes, kCacheLine), [pages, bytes](char* data) {
            --live_blocks;
            EXPECT_EQ(std::count(data + bytes, pages.end, kNanByte), pages.end - data - bytes)
                << "a write beyond an allocation of " << bytes << " bytes";
          }};
}

}  // namespace

GuardedPages::GuardedPages(size_t bytes) {
  const size_t size = RoundUp(bytes, sysconf(_SC_PAGESIZE));
  begin = static_cast<char*>(std::memset(TakePages(size), kNanByte, size));
  end = begin + size;
  owner = std::shared_ptr<void>(begin, [size](char* pages) {
    const std::scoped_lock lock(spare_mutex);
    spare.emplace(size, pages);
  });
}

GuardedAllocations::GuardedAllocations(int allowed) {
  until_failure = allowed;
  UseAllocator(Allocate);
}

GuardedAllocations::~GuardedAllocations() { UseAllocator(nullptr); }

int GuardedAllocations::live() { return live_blocks; }

}  // namespace zentf::test
