#include "engine/storage/checksum.h"

#include <algorithm>
#include <vector>

#include "engine/base/hash.h"
#include "engine/runtime/memory.h"

namespace zentf::storage {

uint64_t ChecksumOf(const Context& context, const File& file, int64_t bytes) {
  constexpr int64_t kBlockBytes = 256 << 10;  // It is hashed while it is still in L2.
  constexpr double kCyclesPerBlock = kBlockBytes / 2.0;
  std::vector<uint64_t> hashes(CeilDiv(bytes, kBlockBytes));
  context.ParallelRanges(std::ssize(hashes), kCyclesPerBlock, [&](Range blocks) {
    const ScratchOf<char> buffer(kBlockBytes);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const auto length = static_cast<size_t>(std::min(kBlockBytes, bytes - block * kBlockBytes));
      file.Read(block * kBlockBytes, {buffer.data(), length});
      hashes[block] = Xxh64({buffer.data(), length});
    }
  });
  return Xxh64({reinterpret_cast<const char*>(hashes.data()), hashes.size() * sizeof(uint64_t)});
}

std::optional<uint64_t> VerifiedChecksum(const Context& context, const File& file) {
  const int64_t covered = file.size() - kChecksumBytes;
  if (covered < 0) return std::nullopt;
  uint64_t stated = 0;
  file.Read(covered, {reinterpret_cast<char*>(&stated), sizeof(stated)});
  return stated == ChecksumOf(context, file, covered) ? std::optional(stated) : std::nullopt;
}

}  // namespace zentf::storage
