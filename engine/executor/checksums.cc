#include "engine/executor/checksums.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

namespace zentf::executor {
namespace {

constexpr size_t kLineBytes = kCacheLine;
constexpr size_t kBlockBytes = 4096;
constexpr double kCyclesPerBlock = 800;

// A call reads all its packed weights, so a thousandth more costs it next to nothing.
constexpr uint64_t kLeastRounds = 1024;
constexpr uint64_t kMostBlocksInWindow = 4;

// Four chains of multiplications that run side by side, each over 16 bytes of every cache line.
class LineHasher {
 public:
  // `bytes` is padded with zeros to whole lines.
  void Add(std::span<const char> bytes) {
    for (; bytes.size() >= kLineBytes; bytes = bytes.subspan(kLineBytes)) AddLine(bytes.data());
    if (bytes.empty()) return;
    char padded[kLineBytes] = {};
    std::memcpy(padded, bytes.data(), bytes.size());
    AddLine(padded);
  }

  uint64_t hash() const { return chains_[0] + chains_[1] + chains_[2] + chains_[3]; }

 private:
  // Arbitrary. A word of data that equals its key would zero a chain, so they are no likely data.
  static constexpr std::array<uint64_t, 4> kKeys = {0xd6e8feb86659fd93, 0x9fb21c651e98df25,
                                                    0xe9846af9b1a615d1, 0x7c3ad9f52be8146b};

  void AddLine(const char* line) {
#pragma GCC unroll 4
    for (size_t i = 0; i < chains_.size(); ++i) {
      uint64_t words[2];
      std::memcpy(words, line + i * sizeof(words), sizeof(words));
      const __uint128_t product =
          static_cast<__uint128_t>(words[0] ^ kKeys[i]) * (words[1] ^ chains_[i]);
      chains_[i] = static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    }
  }

  std::array<uint64_t, 4> chains_ = {kKeys[1], kKeys[2], kKeys[3], kKeys[0]};
};

std::span<const char> UpTo(size_t bytes, std::span<const char> memory, size_t offset) {
  return memory.subspan(offset, std::min(bytes, memory.size() - offset));
}

// A rehearsal estimates the usual call, which does not read its weights twice.
void ForBlocks(const Context& context, int64_t blocks, FunctionRef<void(Range)> visit) {
  if (context.forecast() != nullptr) return visit({0, blocks});
  context.ParallelRanges(blocks, kCyclesPerBlock, visit);
}

}  // namespace

Checksums::Checksums(const Context& context, std::span<const char> memory)
    : memory_(memory), blocks_((memory.size() + kBlockBytes - 1) / kBlockBytes) {
  if (!memory.empty()) {
    // A line of zeros would not show that the whole has been scaled.
    const size_t last = memory.size() - 1;
    size_t first = 0;
    while (first < last && memory[first] == 0) ++first;
    sampled_offsets_ = {first - first % kLineBytes, last - last % kLineBytes};
  }
  sample_ = HashSample();
  ForBlocks(context, std::ssize(blocks_), [&](Range blocks) {
    for (int64_t block = blocks.begin; block < blocks.end; ++block)
      blocks_[block] = HashBlock(block);
  });
}

bool Checksums::AllMatch(const Context& context) const {
  std::atomic<bool> differs = false;
  ForBlocks(context, std::ssize(blocks_), [&](Range blocks) {
    if (!differs && !BlocksMatch(blocks)) differs = true;
  });
  return !differs;
}

void Checksums::PrefetchSample() const {
  for (const size_t offset : sampled_offsets_) __builtin_prefetch(memory_.data() + offset);
}

bool Checksums::WindowMatches(uint64_t round) const {
  const uint64_t blocks = blocks_.size();
  const uint64_t rounds = std::bit_ceil(
      std::max(kLeastRounds, (blocks + kMostBlocksInWindow - 1) / kMostBlocksInWindow));
  // Small weights have no block to read in most rounds. Each starts at a place of its own, so that
  // they do not all have one in the same round.
  const uint64_t start = reinterpret_cast<uintptr_t>(memory_.data()) * 0x9e3779b97f4a7c15 >> 32;
  const uint64_t place = (start + round) & (rounds - 1);
  const auto block_at = [&](uint64_t at) {
    return static_cast<int64_t>(at * blocks >> std::countr_zero(rounds));
  };
  return BlocksMatch({block_at(place), block_at(place + 1)});
}

uint64_t Checksums::HashSample() const {
  LineHasher hasher;
  for (const size_t offset : sampled_offsets_) hasher.Add(UpTo(kLineBytes, memory_, offset));
  return hasher.hash();
}

uint64_t Checksums::HashBlock(int64_t block) const {
  LineHasher hasher;
  hasher.Add(UpTo(kBlockBytes, memory_, block * kBlockBytes));
  return hasher.hash();
}

bool Checksums::BlocksMatch(Range blocks) const {
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    if (HashBlock(block) != blocks_[block]) return false;
  }
  return true;
}

}  // namespace zentf::executor
