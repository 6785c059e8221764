#include "engine/compute/reductions/sampling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/compute/reductions/ranking.h"
#include "engine/microkernels/kernels.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

// Few scores beat those before them, so whole blocks are passed over by their maximum.
constexpr int64_t kBlock = 128;

// Below this, comparing beats counting.
constexpr int64_t kLeastRadixSorted = 256;

// Calls visit(i) for each score from `first` on that is above bar(), which may rise meanwhile.
void ForEachAbove(std::span<const float> scores, int64_t first, auto bar, auto visit) {
  const auto maximum = microkernels::ActiveKernels().reduce.maximum;
  for (; first < std::ssize(scores); first += kBlock) {
    const int64_t end = std::min(first + kBlock, std::ssize(scores));
    if (maximum(&scores[first], end - first) <= bar()) continue;
    for (int64_t i = first; i < end; ++i) {
      if (scores[i] > bar()) visit(i);
    }
  }
}

// The first of the largest scores above `bar`, or 0 if there is none.
int64_t IndexOfBestAbove(std::span<const float> scores, float bar) {
  int64_t best = 0;
  ForEachAbove(scores, 0, [&] { return bar; }, [&](int64_t i) { bar = scores[best = i]; });
  return best;
}

void SortAll(std::span<const float> scores, std::span<int32_t> best) {
  const int64_t count = std::ssize(scores);
  const ScratchOf<uint64_t> memory(2 * count);
  std::span<uint64_t> keys(memory.data(), count), spare(memory.data() + count, count);
  for (int64_t i = 0; i < count; ++i) keys[i] = Rank(scores[i], i);
  if (count < kLeastRadixSorted) std::ranges::sort(keys);
  constexpr int kBits = 11;
  for (int shift = 32; shift < 64 && count >= kLeastRadixSorted; shift += kBits) {
    const auto digit = [shift](uint64_t key) { return key >> shift & ((1 << kBits) - 1); };
    std::array<uint32_t, 1 << kBits> places = {};
    for (const uint64_t key : keys) ++places[digit(key)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
    for (const uint64_t key : keys) spare[places[digit(key)]++] = key;
    std::swap(keys, spare);
  }
  for (size_t i = 0; i < best.size(); ++i) best[i] = IndexOf(keys[i]);
}

}  // namespace

int64_t IndexOfMaximum(std::span<const float> scores) { return IndexOfBestAbove(scores, kLowest); }

void SelectTop(std::span<const float> scores, bool sorted, std::span<int32_t> best) {
  const int64_t k = std::ssize(best);
  // From this share of the scores on, sorting them all takes less time than the heap.
  constexpr int64_t kSortedShare = 16;
  const bool many = sorted && k > kLeastRadixSorted && k * kSortedShare > std::ssize(scores);
  if (many || best.size() == scores.size()) return SortAll(scores, best);
  if (k == 1) {
    best[0] =
        static_cast<int32_t>(IndexOfBestAbove(scores, -std::numeric_limits<float>::infinity()));
    return;
  }

  // The heap has the worst of the best at its top.
  const auto beats = [&](int32_t a, int32_t b) {
    return scores[a] > scores[b] || (!(scores[a] < scores[b]) && a < b);
  };
  const ScratchOf<int32_t> memory(k + 1);
  const std::span<int32_t> all(memory.data(), k + 1), heap = all.first(k);
  std::iota(all.begin(), all.end(), 0);
  std::make_heap(all.begin(), all.end(), beats);
  std::pop_heap(all.begin(), all.end(), beats);
  const auto admit = [&](int64_t i) {
    std::pop_heap(heap.begin(), heap.end(), beats);
    heap.back() = static_cast<int32_t>(i);
    std::push_heap(heap.begin(), heap.end(), beats);
  };
  ForEachAbove(scores, k + 1, [&] { return scores[heap[0]]; }, admit);
  if (sorted) std::sort_heap(heap.begin(), heap.end(), beats);
  std::ranges::copy(heap, best.begin());
}

void SelectTop(std::span<const int64_t> scores, std::span<int32_t> best) {
  std::vector<int32_t> all(scores.size());
  std::iota(all.begin(), all.end(), 0);
  std::ranges::partial_sort_copy(all, best, [&](int32_t a, int32_t b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
  });
}

Philox::Philox(int64_t seed, int64_t other_seed, int64_t skipped) : key_{0x3ec8f720, 0x02461e29} {
  const Block mixed = Encrypt(std::bit_cast<Block>(std::array{seed, other_seed}));
  key_ = {mixed[0], mixed[1]};
  counter_ = {static_cast<uint32_t>(skipped / 2), static_cast<uint32_t>(skipped / 2 >> 32),
              mixed[2], mixed[3]};
  if (skipped % 2 != 0) Uniform();
}

Philox::Block Philox::Encrypt(Block block) const {
  auto [key, other_key] = key_;
  for (int round = 0; round < 10; ++round, key += 0x9e3779b9, other_key += 0xbb67ae85) {
    const uint64_t first = uint64_t{0xd2511f53} * block[0];
    const uint64_t second = uint64_t{0xcd9e8d57} * block[2];
    block = {static_cast<uint32_t>(second >> 32) ^ block[1] ^ key, static_cast<uint32_t>(second),
             static_cast<uint32_t>(first >> 32) ^ block[3] ^ other_key,
             static_cast<uint32_t>(first)};
  }
  return block;
}

double Philox::Uniform() {
  if (used_ == block_.size()) {
    block_ = Encrypt(counter_);
    if (++counter_[0] == 0) ++counter_[1];
    used_ = 0;
  }
  const uint64_t fraction = uint64_t{block_[used_] & 0xfffff} << 32 | block_[used_ + 1];
  used_ += 2;
  return static_cast<double>(fraction) * 0x1p-52;
}

void Draw(std::span<const float> logits, Philox& random, std::span<int64_t> classes) {
  float peak = kLowest;
  for (const float logit : logits) peak = std::isfinite(logit) ? std::max(peak, logit) : peak;
  const ScratchOf<double> memory(std::ssize(logits));
  const std::span<double> sums(memory.data(), logits.size());
  double total = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (std::isfinite(logits[i])) total += std::exp(double{logits[i]} - peak);
    sums[i] = total;
  }
  for (int64_t& drawn : classes)
    drawn = std::ranges::upper_bound(sums, random.Uniform() * total) - sums.begin();
}

}  // namespace zentf::compute
