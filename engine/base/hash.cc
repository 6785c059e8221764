#include "engine/base/hash.h"

#include <bit>
#include <cstring>

namespace zentf {
namespace {

constexpr uint64_t kPrime1 = 0x9e3779b185ebca87, kPrime2 = 0xc2b2ae3d27d4eb4f,
                   kPrime3 = 0x165667b19e3779f9, kPrime4 = 0x85ebca77c2b2ae63,
                   kPrime5 = 0x27d4eb2f165667c5;

template <typename Word>
uint64_t TakeWord(std::string_view& bytes) {
  Word word;
  std::memcpy(&word, &bytes.front(), sizeof(word));
  bytes.remove_prefix(sizeof(word));
  return word;
}

uint64_t Absorb(uint64_t lane, uint64_t word) {
  return std::rotl(lane + word * kPrime2, 31) * kPrime1;
}

// Takes all the whole stripes of 32 bytes, in four lanes that run side by side.
uint64_t HashStripes(std::string_view& bytes, uint64_t seed) {
  uint64_t a = seed + kPrime1 + kPrime2, b = seed + kPrime2, c = seed, d = seed - kPrime1;
  std::string_view rest = bytes;
  while (rest.size() >= 32) {
    a = Absorb(a, TakeWord<uint64_t>(rest));
    b = Absorb(b, TakeWord<uint64_t>(rest));
    c = Absorb(c, TakeWord<uint64_t>(rest));
    d = Absorb(d, TakeWord<uint64_t>(rest));
  }
  bytes = rest;
  uint64_t hash = std::rotl(a, 1) + std::rotl(b, 7) + std::rotl(c, 12) + std::rotl(d, 18);
  for (const uint64_t lane : {a, b, c, d}) hash = (hash ^ Absorb(0, lane)) * kPrime1 + kPrime4;
  return hash;
}

}  // namespace

uint64_t Xxh64(std::string_view bytes, uint64_t seed) {
  const uint64_t length = bytes.size();
  uint64_t hash = length + (length >= 32 ? HashStripes(bytes, seed) : seed + kPrime5);
  while (bytes.size() >= 8)
    hash = std::rotl(hash ^ Absorb(0, TakeWord<uint64_t>(bytes)), 27) * kPrime1 + kPrime4;
  if (bytes.size() >= 4)
    hash = std::rotl(hash ^ TakeWord<uint32_t>(bytes) * kPrime1, 23) * kPrime2 + kPrime3;
  while (!bytes.empty()) hash = std::rotl(hash ^ TakeWord<uint8_t>(bytes) * kPrime5, 11) * kPrime1;
  hash = (hash ^ hash >> 33) * kPrime2;
  hash = (hash ^ hash >> 29) * kPrime3;
  return hash ^ hash >> 32;
}

}  // namespace zentf
