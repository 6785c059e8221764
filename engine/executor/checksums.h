#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/runtime/context.h"

namespace zentf::executor {

// Tells whether some memory still holds what it held when this object was made. It keeps a 64-bit
// hash of each 4 KiB block. That takes 0.2% of the memory of a copy, and half the reading.
class Checksums {
 public:
  // The memory must outlive this object.
  Checksums(const Context& context, std::span<const char> memory);

  bool AllMatch(const Context& context) const;

  // Reads two cache lines: the first that was not all zeros, and the last.
  bool SampleMatches() const { return HashSample() == sample_; }
  void PrefetchSample() const;

  // Reads 16 KiB at most, and other blocks in each round. Any 1,024 consecutive rounds cover up to
  // 16 MiB. More memory takes one round for each 8 to 16 KiB.
  bool WindowMatches(uint64_t round) const;

 private:
  uint64_t HashSample() const;
  uint64_t HashBlock(int64_t block) const;
  bool BlocksMatch(Range blocks) const;

  std::span<const char> memory_;
  std::array<size_t, 2> sampled_offsets_ = {};
  uint64_t sample_ = 0;
  std::vector<uint64_t> blocks_;
};

}  // namespace zentf::executor
