#include "tensorflow_plugin/runtime/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <new>

namespace zentf {
namespace {

// Untouched pages cost nothing, and a large mapping leaves few gaps.
constexpr size_t kLeastMapping = size_t{64} << 20;

size_t PaddingToHugePage(size_t offset) { return (kHugePage - offset % kHugePage) % kHugePage; }

char* NextHugePage(char* address) {
  return address + PaddingToHugePage(reinterpret_cast<uintptr_t>(address));
}

}  // namespace

char* MapHugePages(size_t bytes) {
  void* mapped =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  char* begin = NextHugePage(static_cast<char*>(mapped));
  const size_t before = begin - static_cast<char*>(mapped);
  if (before > 0) munmap(mapped, before);
  munmap(begin + bytes, kHugePage - before);
  madvise(begin, bytes, MADV_HUGEPAGE);  // Only advice: small pages work too.
  return begin;
}

char* Arena::Allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  for (size_t index = 0;; ++index) {
    if (index == mappings_.size()) {
      // The idle mappings are all too small. Keeping them would grow memory with every new size.
      UnmapIdle(0);
      const size_t size = std::max(kLeastMapping, bytes + PaddingToHugePage(bytes));
      char* begin = MapHugePages(size);
      index = mappings_.size();
      mappings_.push_back({{begin, begin + size}, {{begin, begin + size}}});
    }
    std::vector<Span>& free = mappings_[index].free;
    const auto span =
        std::find_if(free.begin(), free.end(), [&](Span each) { return each.size() >= bytes; });
    if (span == free.end()) continue;
    char* address = span->begin;
    span->begin += bytes;
    if (span->size() == 0) free.erase(span);
    live_bytes_ += bytes;
    return address;
  }
}

void Arena::Free(char* address, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  live_bytes_ -= bytes;
  Mapping& mapping = *std::find_if(mappings_.begin(), mappings_.end(), [&](const Mapping& each) {
    return each.whole.begin <= address && address < each.whole.end;
  });
  std::vector<Span>& free = mapping.free;
  auto span =
      std::partition_point(free.begin(), free.end(), [&](Span each) { return each.end < address; });
  if (span != free.end() && span->end == address) {
    span->end += bytes;
  } else {
    span = free.insert(span, {address, address + bytes});
  }
  if (const auto next = span + 1; next != free.end() && next->begin == span->end) {
    span->end = next->end;
    free.erase(next);
  }
  if (mapping.idle()) UnmapIdle(idle_limit_);
}

void Arena::UnmapIdle(size_t keep_bytes) {
  size_t idle_bytes = 0;
  std::erase_if(mappings_, [&](const Mapping& mapping) {
    if (!mapping.idle()) return false;
    idle_bytes += mapping.whole.size();
    return idle_bytes > keep_bytes && munmap(mapping.whole.begin, mapping.whole.size()) == 0;
  });
}

void Arena::Trim() {
  const std::scoped_lock lock(mutex_);
  UnmapIdle(0);
  for (const Mapping& mapping : mappings_) {
    for (const Span span : mapping.free) {
      char* begin = NextHugePage(span.begin);
      if (begin >= span.end) continue;
      madvise(begin, (span.end - begin) / kHugePage * kHugePage, MADV_DONTNEED);
    }
  }
}

size_t Arena::live_bytes() {
  const std::scoped_lock lock(mutex_);
  return live_bytes_;
}

}  // namespace zentf
