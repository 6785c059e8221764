// Exported models and the entries of the cache both end in a checksum of all that comes before it.
//
// The file is cut into blocks of 256 KiB, so that threads can share the work. The checksum is the
// XXH64 of the blocks' XXH64s, each as 8 little-endian bytes. This is part of a stored format.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/runtime/context.h"
#include "engine/storage/file.h"

namespace zentf::storage {

inline constexpr int64_t kChecksumBytes = 8;

// Of the first `bytes` bytes. It reads them without mapping them, so they do not become resident.
uint64_t ChecksumOf(const Context& context, const File& file, int64_t bytes);

// The checksum at the end of the file, if it is right.
std::optional<uint64_t> VerifiedChecksum(const Context& context, const File& file);

}  // namespace zentf::storage
