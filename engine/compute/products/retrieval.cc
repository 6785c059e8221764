#include "engine/compute/products/retrieval.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>
#include <vector>

#include "engine/compute/products/plan_gemm.h"
#include "engine/compute/reductions/ranking.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

// With fewer columns for each of the k, most of them would be candidates for a while.
constexpr int64_t kLeastColumnsForEach = 16;
// Fewer scores stay in the cache anyway.
constexpr int64_t kLeastColumns = 2048;

// The scores of a strip stay in L1.
constexpr int64_t kStripScores = 6144;

// That meet each reading of B, which then costs a tenth of their arithmetic.
constexpr int64_t kBlockRows = 96;

// The best k scores so far of one row, and up to as many that have passed the bar since. Thinning
// them out only now and then costs a fraction of what a heap does.
class Shortlist {
 public:
  Shortlist(Ranked* room, int64_t k) : entries_(room), k_(k) {}

  // Indices must rise from call to call. Returns false for a NaN.
  bool Offer(std::span<const float> scores, int64_t first_index, int32_t* places) {
    const int64_t found =
        microkernels::ActiveKernels().reduce.above(scores.data(), std::ssize(scores), bar_, places);
    for (const int32_t place : std::span(places, found)) {
      const float score = scores[place];
      if (std::isnan(score)) return false;
      if (score <= bar_) continue;
      entries_[size_++] = Rank(score, first_index + place);
      if (size_ == 2 * k_) Thin();
    }
    return true;
  }

  // Leaves the best k at the front. There must have been so many.
  void Thin() {
    std::nth_element(entries_, entries_ + k_ - 1, entries_ + size_);
    size_ = k_;
    bar_ = ScoreOf(entries_[k_ - 1]);
  }

 private:
  Ranked* entries_;
  int64_t k_;
  int64_t size_ = 0;
  float bar_ = NAN;  // No score is at most that.
};

// Writes the best k of these panels for each row, `stride` apart.
bool RetrieveBlock(const Gemm& gemm, Range rows, Range panels, int64_t k, bool uniform,
                   Ranked* best, int64_t stride) {
  const PackedMatrix& b = *gemm.b;
  const int64_t at_once = CeilDiv(kStripScores, rows.size() * b.panel_width);
  const int64_t width = at_once * b.panel_width;
  const Scratch scores(rows.size() * width);
  const ScratchOf<int32_t> places(width);
  const ScratchOf<Ranked> room(rows.size() * 2 * k);
  std::vector<Shortlist> lists;
  lists.reserve(rows.size());
  for (int64_t i = 0; i < rows.size(); ++i) lists.emplace_back(room.data() + i * 2 * k, k);

  Gemm part = gemm;
  part.c_stride = width;
  for (int64_t panel = panels.begin; panel < panels.end; panel += at_once) {
    const Range strip = {panel, std::min(panels.end, panel + at_once)};
    const Range columns = b.ColumnsOf(strip);
    part.c = scores.data() - rows.begin * width - columns.begin;
    MultiplyBlock(part, rows, strip, uniform);
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (!lists[i].Offer(std::span(scores.data() + i * width, columns.size()), columns.begin,
                          places.data()))
        return false;
    }
  }
  for (int64_t i = 0; i < rows.size(); ++i) {
    lists[i].Thin();
    std::copy_n(room.data() + i * 2 * k, k, best + i * stride);
  }
  return true;
}

}  // namespace

bool IsWorthRetrieving(int64_t columns, int64_t k) {
  return k > 0 && k <= columns / kLeastColumnsForEach && columns >= kLeastColumns &&
         std::in_range<int32_t>(columns);
}

bool Retrieve(const Context& context, const Gemm& gemm, int64_t k, float* values,
              int32_t* indices) {
  const PackedMatrix& b = *gemm.b;
  const int64_t rows = gemm.a.rows;
  const int64_t blocks = CeilDiv(rows, kBlockRows);
  const double cycles = std::max(ProductCycles(rows, b.depth, b.columns),
                                 static_cast<double>(b.bytes()) / kBytesPerCycle);
  const Team team = context.TeamFor(cycles);
  // Each share of the columns starts without a bar, so they are no more than keep the threads even.
  const int threads = team.ThreadsFor(cycles);
  const int64_t wanted =
      blocks % threads == 0 ? 1 : CeilDiv(blocks == 1 ? threads : 4 * int64_t{threads}, blocks);
  const int64_t shares =
      std::clamp<int64_t>(b.panels() / (CeilDiv(4 * k, b.panel_width) + 1), 1, wanted);

  const int64_t stride = shares * k;
  const ScratchOf<Ranked> best(rows * stride, context.workspace());
  const bool uniform = context.deterministic() && rows > microkernels::kFewRows;
  std::atomic<bool> ordered = true;
  const int64_t tasks = blocks * shares;
  context.Run(team.Spread(tasks, cycles / static_cast<double>(tasks)), [&](int64_t task) {
    const Range own = EvenShare(rows, blocks, task % blocks);
    const int64_t share = task / blocks;
    if (!RetrieveBlock(gemm, own, EvenShare(b.panels(), shares, share), k, uniform,
                       best.data() + own.begin * stride + share * k, stride))
      ordered = false;
  });
  if (!ordered) return false;
  context.ParallelRanges(rows, static_cast<double>(20 * stride + 100 * k), [&](Range some) {
    for (int64_t row = some.begin; row < some.end; ++row) {
      Ranked* const first = best.data() + row * stride;
      std::nth_element(first, first + k - 1, first + stride);
      std::sort(first, first + k);
      std::transform(first, first + k, values + row * k, ScoreOf);
      std::transform(first, first + k, indices + row * k, IndexOf);
    }
  });
  return true;
}

}  // namespace zentf::compute
