#include "engine/runtime/memory.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <thread>

#include "engine/base/dims.h"
#include "engine/runtime/arena.h"
#include "engine/runtime/memory_limits.h"

namespace zentf {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kBeyondAnyMachine = size_t{1} << 56;

// AddressSanitizer builds bypass the workspaces.
#if defined(__SANITIZE_ADDRESS__)
constexpr bool kWorkspaceing = false;
#else
constexpr bool kWorkspaceing = true;
#endif

enum class Page { kUnmapped, kAbsent, kResident };

Page PageAt(void* address) {
  unsigned char state = 0;
  if (mincore(address, 1, &state) != 0) return Page::kUnmapped;
  return (state & 1) != 0 ? Page::kResident : Page::kAbsent;
}

TEST(Arena, BlocksNeverOverlapAndFreeSpaceMerges) {
  Arena arena(1024 * kMiB);
  char* const lowest = arena.Allocate(64);
  arena.Free(lowest, 64);
  std::mt19937 random;
  std::map<char*, size_t> live;
  for (int round = 0; round < 5000; ++round) {
    const size_t bytes = kCacheLine * (1 + random() % (1 << random() % 18));
    char* address = arena.Allocate(bytes);
    const auto next = live.lower_bound(address);
    ASSERT_TRUE(next == live.end() || address + bytes <= next->first);
    ASSERT_TRUE(next == live.begin() ||
                std::prev(next)->first + std::prev(next)->second <= address);
    live.emplace(address, bytes);
    if (live.size() < 200) continue;
    const auto victim = std::next(live.begin(), random() % live.size());
    arena.Free(victim->first, victim->second);
    live.erase(victim);
  }
  for (const auto& [address, bytes] : live) arena.Free(address, bytes);
  EXPECT_EQ(arena.live_bytes(), 0);
  EXPECT_EQ(arena.Allocate(64 * kMiB), lowest);
  arena.Free(lowest, 64 * kMiB);
  arena.Trim();
}

TEST(Arena, KeepsIdleMemoryOnlyUpToItsLimit) {
  Arena arena(100 * kMiB);
  for (const size_t bytes : {90 * kMiB, 110 * kMiB}) {
    char* address = arena.Allocate(bytes);
    *address = 1;
    arena.Free(address, bytes);
    EXPECT_EQ(PageAt(address), bytes < 100 * kMiB ? Page::kResident : Page::kAbsent);
  }
}

TEST(Arena, TrimGivesBackFreePagesAndKeepsTheRest) {
  Arena arena(100 * kMiB);
  char* freed = arena.Allocate(2 * kHugePage + 64);
  char* kept = arena.Allocate(64);
  *freed = *kept = 7;
  arena.Free(freed, 2 * kHugePage + 64);
  arena.Trim();
  EXPECT_EQ(PageAt(freed), Page::kAbsent);
  EXPECT_EQ(*kept, 7);
  arena.Free(kept, 64);
  arena.Trim();
  EXPECT_EQ(PageAt(freed), Page::kUnmapped);
}

TEST(Arena, ASmallBlockKeepsNoOtherPages) {
  Arena arena(100 * kMiB);
  std::vector<char*> large, small;
  for (int i = 0; i < 3; ++i) {
    *large.emplace_back(arena.Allocate(65 * kMiB)) = 1;
    *small.emplace_back(arena.Allocate(kMiB)) = 7;
  }
  for (char* block : large) arena.Free(block, 65 * kMiB);
  EXPECT_EQ(std::count_if(large.begin(), large.end(),
                          [](char* block) { return PageAt(block) == Page::kResident; }),
            1);
  for (char* block : small) {
    EXPECT_EQ(*block, 7);
    arena.Free(block, kMiB);
  }
  arena.Trim();
}

TEST(Footprint, DroppingOneLeavesWhatAnotherUses) {
  if (!kWorkspaceing) GTEST_SKIP();
  const auto touch = [](Footprint& footprint, size_t bytes) {
    const WorkspaceLease lease(&footprint);
    const auto block = AllocateActivation(bytes, lease.workspace());
    std::memset(block.get(), 1, bytes);
    const auto last = reinterpret_cast<uintptr_t>(block.get()) + bytes - 1;
    return reinterpret_cast<void*>(last - last % getpagesize());
  };
  WorkspaceLease(nullptr).workspace();  // Forgets how far earlier tests have reached.
  std::optional<Footprint> small(std::in_place), large(std::in_place);
  void* far = touch(*large, 40 * kMiB);
  void* near = touch(*small, 8 * kMiB);
  large.reset();
  EXPECT_EQ(PageAt(near), Page::kResident);
  EXPECT_NE(PageAt(far), Page::kResident);
  small.reset();
  EXPECT_NE(PageAt(near), Page::kResident);
}

TEST(Arena, GoesOnAfterAFailedAllocation) {
  Arena arena(0);
  char* before = arena.Allocate(64);
  EXPECT_THROW(arena.Allocate(kBeyondAnyMachine), std::bad_alloc);
  EXPECT_EQ(arena.Allocate(64), before + 64);
  EXPECT_EQ(arena.live_bytes(), 128);
  arena.Free(before, 64);
  arena.Free(before + 64, 64);
}

TEST(Memory, EverythingIsAlignedAndAsLargeAsAsked) {
  for (const size_t bytes : {1, 63, 64, 4096, 4097, 100'001, 5 << 20}) {
    const auto activation = AllocateActivation(bytes), weights = AllocateWeights(bytes);
    const ScratchOf<char> outer(bytes), inner(bytes);
    void* const blocks[] = {activation.get(), weights.get(), outer.data(), inner.data()};
    for (int i = 0; i < 4; ++i) std::memset(blocks[i], 'a' + i, bytes);
    for (int i = 0; i < 4; ++i) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(blocks[i]) % kCacheLine, 0);
      EXPECT_TRUE(std::string(bytes, 'a' + i) ==
                  std::string_view(static_cast<char*>(blocks[i]), bytes));
    }
  }
  EXPECT_NE(AllocateActivation(0), nullptr);
}

TEST(Memory, IsCountedAndReused) {
  if (!kWorkspaceing) GTEST_SKIP();
  const size_t activations = LiveActivationBytes(), weights = LiveWeightBytes();
  auto block = AllocateActivation(kMiB), packed = AllocateWeights(2 * kMiB);
  EXPECT_EQ(LiveActivationBytes(), activations + kMiB);
  EXPECT_EQ(LiveWeightBytes(), weights + 2 * kMiB);
  const void* address = block.get();
  block = packed = nullptr;
  EXPECT_EQ(LiveActivationBytes(), activations);
  EXPECT_EQ(LiveWeightBytes(), weights);
  EXPECT_EQ(AllocateActivation(kMiB).get(), address);
  const float* scratch = Scratch(100).data();
  EXPECT_EQ(Scratch(5000).data(), scratch);
}

TEST(Memory, ScratchGoesBackToTheWorkspaceForTheNextThread) {
  if (!kWorkspaceing) GTEST_SKIP();
  const auto scratch_of_a_call = [] {
    const WorkspaceLease lease(nullptr);
    return Scratch(100).data();
  };
  std::thread([&] {
    const float *first = scratch_of_a_call(), *second = nullptr;
    std::thread([&] { second = scratch_of_a_call(); }).join();
    EXPECT_EQ(first, second);
  }).join();
}

TEST(IdleLimits, FollowTheBudgetAndTheContainer) {
  EXPECT_EQ(IdleLimitsFor({.workspaces = 1, .budget = 2}).each_workspace, 1024 * kMiB);
  EXPECT_EQ(IdleLimitsFor({.workspaces = 64, .budget = 2}).each_workspace, 32 * kMiB);
  EXPECT_EQ(IdleLimitsFor({.workspaces = 64, .budget = 64}).each_workspace, 128 * kMiB);
  const IdleLimits small =
      IdleLimitsFor({.workspaces = 4, .budget = 64, .memory_limit = 1024 * kMiB});
  EXPECT_EQ(small.each_workspace, 64 * kMiB);
  EXPECT_EQ(small.weights, 32 * kMiB);
}

TEST(CgroupMemoryLimit, IsTheTightestOfEitherVersion) {
  std::string root = testing::TempDir() + "/memoryXXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  const auto limit_after = [&](const std::string& file, const char* text) {
    std::filesystem::create_directories(std::filesystem::path(root + file).parent_path());
    std::ofstream(root + file) << text << "\n";
    return CgroupMemoryLimit(root);
  };
  EXPECT_EQ(limit_after("/proc/self/cgroup", "7:memory:/job\n0::/pod/app"), std::nullopt);
  EXPECT_EQ(limit_after("/sys/fs/cgroup/pod/app/memory.max", "max"), std::nullopt);
  EXPECT_EQ(limit_after("/sys/fs/cgroup/pod/memory.max", "9000"), 9000);
  EXPECT_EQ(limit_after("/sys/fs/cgroup/other/memory.max", "1"), 9000);
  EXPECT_EQ(limit_after("/sys/fs/cgroup/pod/app/memory.high", "8000"), 8000);
  EXPECT_EQ(limit_after("/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000"), 7000);
  std::filesystem::remove_all(root);
}

TEST(Arena, ManyFitUnderALimitOnTheAddressSpace) {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_AS, &usual), 0);
  const rlimit tight = {std::min<rlim_t>(usual.rlim_cur, pages * getpagesize() + 256 * kMiB),
                        usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &tight), 0);
  std::deque<Arena> arenas;
  std::vector<char*> blocks;
  EXPECT_NO_THROW(while (blocks.size() < 32) blocks.push_back(arenas.emplace_back(0).Allocate(64)));
  setrlimit(RLIMIT_AS, &usual);
  for (size_t i = 0; i < blocks.size(); ++i) {
    arenas[i].Free(blocks[i], 64);
    arenas[i].Trim();
  }
}

TEST(Memory, AFailedAllocationThrowsAndLeavesNothingBehind) {
  const size_t before = LiveActivationBytes() + LiveWeightBytes();
  for (const size_t bytes : {kBeyondAnyMachine, SIZE_MAX - 8, SIZE_MAX}) {
    EXPECT_THROW(AllocateActivation(bytes), std::bad_alloc);
    EXPECT_THROW(AllocateWeights(bytes), std::bad_alloc);
    EXPECT_THROW(ScratchBytes{bytes}, std::bad_alloc);
  }
  EXPECT_EQ(LiveActivationBytes() + LiveWeightBytes(), before);
  EXPECT_NE(AllocateActivation(kMiB), nullptr);
}

TEST(SmallVector, KeepsItsElementsWhenItOutgrowsItsStorage) {
  Dims dims;
  std::vector<int64_t> expected;
  for (int i = 0; i < 40; ++i) {
    dims.insert(i / 2, i);
    expected.insert(expected.begin() + i / 2, i);
    Dims copy = {1, 2, 3};
    copy = dims;
    ASSERT_EQ(std::vector(copy.begin(), copy.end()), expected);
  }
  while (dims.size() > 1) dims.erase(0);
  EXPECT_EQ(dims, Dims{expected.back()});
}

}  // namespace
}  // namespace zentf
