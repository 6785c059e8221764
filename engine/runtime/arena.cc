#include "engine/runtime/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>

#include "engine/runtime/memory_limits.h"

namespace zentf {
namespace {

// Untouched pages cost nothing, and a large mapping leaves few gaps.
constexpr size_t kUsualMapping = size_t{64} << 20;

size_t PaddingToHugePage(size_t offset) { return (kHugePage - offset % kHugePage) % kHugePage; }

char* NextHugePage(char* address) {
  return address + PaddingToHugePage(reinterpret_cast<uintptr_t>(address));
}

}  // namespace

char* MapPages(size_t bytes, Pages pages) {
  void* mapped =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  char* begin = NextHugePage(static_cast<char*>(mapped));
  const size_t before = begin - static_cast<char*>(mapped);
  if (before > 0) munmap(mapped, before);
  munmap(begin + bytes, kHugePage - before);
  // Only advice: either size works.
  madvise(begin, bytes, pages == Pages::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return begin;
}

void Arena::LowerIdleLimit(size_t idle_limit) {
  const std::scoped_lock lock(mutex_);
  if (idle_limit >= idle_limit_) return;
  idle_limit_ = idle_limit;
  GiveBackExcess();
}

void Arena::UsePages(Pages pages) {
  const std::scoped_lock lock(mutex_);
  pages_ = pages;
}

char* Arena::Allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  for (size_t index = 0, before = 0;; before += mappings_[index++].whole.size()) {
    if (index == mappings_.size()) {
      // The idle mappings are all too small. Keeping them would grow memory with every new size.
      UnmapIdle(0);
      size_t size = std::max(AffordableMapping(kUsualMapping), bytes);
      size += PaddingToHugePage(size);
      char* begin = MapPages(size, pages_);
      const Span whole = {begin, begin + size, begin};
      index = mappings_.size();
      mappings_.push_back({whole, {whole}});
      before = std::exchange(mapped_bytes_, mapped_bytes_ + size);
    }
    std::vector<Span>& free = mappings_[index].free;
    const auto span =
        std::find_if(free.begin(), free.end(), [&](Span each) { return each.size() >= bytes; });
    if (span == free.end()) continue;
    char* address = span->begin;
    span->begin += bytes;
    span->touched_end = std::max(span->touched_end, span->begin);
    reach_ = std::max(reach_, before + (span->begin - mappings_[index].whole.begin));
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
    span->touched_end = span->end += bytes;
  } else {
    span = free.insert(span, {address, address + bytes, address + bytes});
  }
  if (const auto next = span + 1; next != free.end() && next->begin == span->end) {
    *span = {span->begin, next->end, next->touched_end};
    free.erase(next);
  }
  if (mapped_bytes_ - live_bytes_ > idle_limit_) GiveBackExcess();
}

void Arena::GiveBack(Span& span, char* from) {
  const auto page = static_cast<uintptr_t>(getpagesize());
  char* begin = from + (page - reinterpret_cast<uintptr_t>(from) % page) % page;
  // Touching any part of a huge page makes all of it resident.
  char* end = std::min(span.end, NextHugePage(span.touched_end));
  if (begin < end) madvise(begin, (end - begin) / page * page, MADV_DONTNEED);
  span.touched_end = std::min(span.touched_end, from);
}

void Arena::GiveBackExcess() {
  size_t kept = 0;
  for (Mapping& mapping : mappings_) {
    for (Span& span : mapping.free) {
      if (kept + span.touched() > idle_limit_) GiveBack(span, span.begin);
      kept += span.touched();
    }
  }
}

void Arena::UnmapIdle(size_t reach) {
  size_t position = 0;
  std::erase_if(mappings_, [&](const Mapping& mapping) {
    const size_t size = mapping.whole.size();
    const bool beyond = std::exchange(position, position + size) >= reach;
    if (!beyond || !mapping.idle() || munmap(mapping.whole.begin, size) != 0) return false;
    mapped_bytes_ -= size;
    return true;
  });
}

size_t Arena::TakeReach() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(reach_, 0);
}

void Arena::Trim(size_t reach) {
  const std::scoped_lock lock(mutex_);
  UnmapIdle(reach);
  for (Mapping& mapping : mappings_) {
    const size_t kept = std::min(reach, mapping.whole.size());
    // A huge page that is still needed stays in one piece.
    char* first = NextHugePage(mapping.whole.begin + kept);
    for (Span& span : mapping.free) {
      if (first < span.touched_end && span.touched() > 0)
        GiveBack(span, std::max(first, span.begin));
    }
    reach -= kept;
  }
}

}  // namespace zentf
