#include "engine/compute/lookups/embedding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/base/error.h"
#include "engine/microkernels/kernels.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

// Rows lie at random, so nothing but a prefetch overlaps their misses. The pace matters more than
// the distance: on Zen 3, one prefetch for each line read is a third faster than a row at a time.
constexpr int64_t kRowsAhead = 16;

// Of a row that is only copied. The hardware takes over from there.
constexpr int64_t kPrefetchedFloats = 128;

// Bags whose ids are turned into addresses at one time.
constexpr int64_t kBagsAtOnce = 256;

// So that a thread which runs slowly can be helped.
constexpr int64_t kLeastTasksPerThread = 4;

// A smaller row does not repay listing its pieces.
constexpr double kLargeRowCycles = 4 * kCyclesPerThread;

// LookUp takes about 15 ns for each bag, and sums whole vectors. On Zen 3, scattering is faster for
// rows narrower than a vector, and for any rows where nearly all the bags are empty.
constexpr int64_t kMostScatteredWidth = 4;

bool AreMostlyEmpty(int64_t entries, int64_t bags) { return bags / 8 >= entries; }

int64_t StartOf(const Bags& bags, int64_t bag) {
  return bags.starts != nullptr ? bags.starts[bag] : bag * bags.bag_size;
}

float DivisorOf(const Bags& bags, int64_t bag) {
  if (bags.divisors != nullptr) return bags.divisors[bag];
  const int64_t count = StartOf(bags, bag + 1) - StartOf(bags, bag);
  // An empty segment gives zeros; the mean over an empty axis is NaN.
  if (bags.pooling == Bags::Pooling::kSum || (count == 0 && bags.starts != nullptr)) return 1;
  const auto size = static_cast<float>(count);
  return bags.pooling == Bags::Pooling::kMean ? size : std::sqrt(size);
}

// In the words of TensorFlow's ops on segments, or of its Gather.
[[noreturn]] void RejectId(const Bags& bags, int64_t index, int64_t id) {
  if (bags.are_segments)
    Reject("Bad: indices[", index, "] == ", id, " out of range [0, ", bags.table_rows, ")");
  Reject("indices[", index, "] = ", id, " is not in [0, ", bags.table_rows, ")");
}

int64_t WrappedId(const Bags& bags, int64_t index) {
  const int64_t id = bags.ids.data != nullptr ? bags.ids[index] : index;
  return id < 0 ? id + bags.wrap : id;
}

bool IsInTable(const Bags& bags, int64_t id) { return id >= 0 && id < bags.table_rows; }

[[gnu::always_inline]] inline int64_t RowOf(const Bags& bags, int64_t index) {
  const int64_t id = WrappedId(bags, index);
  if (!IsInTable(bags, id)) [[unlikely]]
    RejectId(bags, index, id);
  return id;
}

// The table's rows for these ids, and kRowsAhead more that may be prefetched.
void Locate(const Bags& bags, Range ids, const float** rows) {
  for (int64_t i = ids.begin; i < ids.end; ++i)
    rows[i - ids.begin] = bags.table + RowOf(bags, i) * bags.width;
  std::fill_n(rows + ids.size(), kRowsAhead, bags.table);
}

// The rows of the ids up to `horizon` may be prefetched.
void PoolCodes(const Bags& bags, Range ids, int64_t horizon, float divisor, float* out) {
  std::fill_n(out, bags.width, 0.0F);
  for (int64_t i = ids.begin; i < ids.end; ++i) {
    const int64_t later = WrappedId(bags, std::min(i + kRowsAhead, horizon - 1));
    if (IsInTable(bags, later)) bags.coded->Prefetch(later);
    bags.coded->AddRow(RowOf(bags, i), bags.weights != nullptr ? bags.weights[i] : 1, out);
  }
  if (divisor != 1)
    microkernels::ActiveKernels().reduce.combine({&out, 1, nullptr, divisor}, bags.width, out);
}

void PoolBags(const Bags& bags, Range range, float* output, int64_t stride) {
  if (bags.coded != nullptr) {
    for (int64_t bag = range.begin; bag < range.end; ++bag) {
      const Range ids = {StartOf(bags, bag), StartOf(bags, bag + 1)};
      PoolCodes(bags, ids, StartOf(bags, range.end), DivisorOf(bags, bag), output + bag * stride);
    }
    return;
  }
  const int64_t first = StartOf(bags, range.begin);
  const int64_t count = StartOf(bags, range.end) - first;
  const ScratchOf<const float*> memory(count + kRowsAhead);
  const float** rows = memory.data();
  Locate(bags, {first, first + count}, rows);

  const auto combine = microkernels::ActiveKernels().reduce.combine;
  for (int64_t bag = range.begin; bag < range.end; ++bag) {
    const Range ids = {StartOf(bags, bag) - first, StartOf(bags, bag + 1) - first};
    float* out = output + bag * stride;
    if (ids.size() == 1 && bags.weights == nullptr) {
      for (int64_t i = 0; i < std::min(bags.width, kPrefetchedFloats); i += 16) {
        __builtin_prefetch(rows[ids.begin + kRowsAhead] + i);
      }
      std::copy_n(rows[ids.begin], bags.width, out);
      continue;
    }
    const float* weights = bags.weights != nullptr ? bags.weights + first + ids.begin : nullptr;
    combine({rows + ids.begin, ids.size(), weights, DivisorOf(bags, bag), false, kRowsAhead},
            bags.width, out);
  }
}

double CyclesPerId(const Bags& bags) { return 0.5 * static_cast<double>(bags.width + 32); }

// For bags that are fewer than the threads. Each is summed in pieces, and then those are.
void LookUpInPieces(const Context& context, std::span<const Bags> parts, int64_t rows,
                    double cycles, float* output) {
  struct Piece {
    const Bags* bags;
    Range ids;
    int64_t sum;  // Its place among the sums.
  };
  std::vector<Piece> pieces;
  std::vector<size_t> firsts = {0};  // Of each bag.
  int64_t floats = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Bags& bags : parts) {
      const auto length = std::max<int64_t>(16, std::llround(kCyclesPerThread / CyclesPerId(bags)));
      const Range ids = {StartOf(bags, row), StartOf(bags, row + 1)};
      for (int64_t id = ids.begin; ids.size() > 1 && id < ids.end; id += length) {
        pieces.push_back({&bags, {id, std::min(ids.end, id + length)}, floats});
        floats += bags.width;
      }
      firsts.push_back(pieces.size());
    }
  }

  const auto combine = microkernels::ActiveKernels().reduce.combine;
  const Scratch sums(floats, context.workspace());
  const double each = cycles / static_cast<double>(std::max<size_t>(pieces.size(), 1));
  context.ParallelRanges(std::ssize(pieces), each, [&](Range some) {
    for (const auto& [bags, ids, sum] : std::span(pieces).subspan(some.begin, some.size())) {
      if (bags->coded != nullptr) {
        PoolCodes(*bags, ids, ids.end, 1, sums.data() + sum);
        continue;
      }
      const ScratchOf<const float*> found(ids.size() + kRowsAhead);
      Locate(*bags, ids, found.data());
      const float* weights = bags->weights != nullptr ? bags->weights + ids.begin : nullptr;
      combine({found.data(), ids.size(), weights, 1, false, kRowsAhead}, bags->width,
              sums.data() + sum);
    }
  });
  for (size_t bag = 0; bag + 1 < firsts.size(); ++bag) {
    const Bags& bags = parts[bag % parts.size()];
    const auto row = static_cast<int64_t>(bag / parts.size());
    SmallVector<const float*> own;
    for (size_t i = firsts[bag]; i < firsts[bag + 1]; ++i)
      own.push_back(sums.data() + pieces[i].sum);
    const float divisor = DivisorOf(bags, row);
    if (own.empty()) {
      PoolBags(bags, {row, row + 1}, output, 0);
    } else {
      combine({own.data(), std::ssize(own), nullptr, divisor}, bags.width, output);
    }
    output += bags.width;
  }
}

// Pools entries into `rows` bags, all of which have sums. Those are doubles, since a long bag is
// added up in order. A `kWidth` other than 0 is the width. `bags` is a copy, so that it stays in
// registers while the loop stores through pointers.
template <int64_t kWidth>
void Scatter(const Context& context, const Bags bags, std::span<const int64_t> bag_of, int64_t rows,
             float empty, float* output) {
  const int64_t width = kWidth != 0 ? kWidth : bags.width;
  const bool divides = bags.pooling != Bags::Pooling::kSum;
  const bool roots = bags.pooling == Bags::Pooling::kSqrtN;
  const int64_t stride = width + (divides ? 1 : 0);  // A bag's divisor follows its sums.
  const ScratchOf<double> memory(rows * stride, context.workspace());
  double* const all = memory.data();
  std::memset(all, 0, rows * stride * sizeof(double));
  for (int64_t entry = 0; entry < std::ssize(bag_of); ++entry) {
    if (bag_of[entry] < 0) continue;
    const float* row = bags.table + RowOf(bags, entry) * width;
    const double weight = bags.weights != nullptr ? bags.weights[entry] : 1;
    double* sums = all + bag_of[entry] * stride;
    for (int64_t i = 0; i < width; ++i) sums[i] += weight * row[i];
    if (divides) sums[width] += roots ? weight * weight : weight;
  }
  for (int64_t bag = 0; bag < rows; ++bag) {
    const double* sums = all + bag * stride;
    const double total = divides ? sums[width] : 1;
    // An empty bag's sums are 0, which spares a branch that nothing predicts.
    const double scale =
        divides ? 1 / ((roots ? std::sqrt(total) : total) + (total == 0 ? 1 : 0)) : 1;
    const bool is_void = (empty != 0 || bags.weights != nullptr) && total == 0;
    for (int64_t i = 0; i < width; ++i)
      output[bag * width + i] = is_void ? empty : static_cast<float>(sums[i] * scale);
  }
}

}  // namespace

void LookUp(const Context& context, std::span<const Bags> parts, int64_t rows, float* output) {
  int64_t stride = 0;
  double cycles = 0;
  SmallVector<int64_t, 32> columns;
  for (const Bags& part : parts) {
    columns.push_back(stride);
    stride += part.width;
    cycles += static_cast<double>(part.bag_size + 1) * CyclesPerId(part);
  }
  const double all = cycles * static_cast<double>(rows);
  const int64_t threads = context.TeamFor(all).ThreadsFor(all);
  if (cycles > kLargeRowCycles && !context.deterministic() && rows < threads)
    return LookUpInPieces(context, parts, rows, all, output);

  // A thread's block of rows goes table by table, since the prefetches start afresh at each change
  // of table. With 26 tables, that is a tenth faster than blocks a quarter as long (Zen 3).
  const int64_t tables = std::ssize(parts);
  const int64_t least_blocks = threads == 1 ? 1 : threads * CeilDiv(kLeastTasksPerThread, tables);
  const int64_t blocks = std::min(rows, RoundUp(CeilDiv(rows, kBagsAtOnce), least_blocks));
  if (blocks == 0) return;
  const double each = all / static_cast<double>(blocks * tables);
  context.ParallelRanges(blocks * tables, each, [&](Range some) {
    for (int64_t task = some.begin; task < some.end; ++task) {
      const int64_t table = task % tables;
      PoolBags(parts[table], EvenShare(rows, blocks, task / tables), output + columns[table],
               stride);
    }
  });
}

bool ScatterPays(int64_t width, int64_t entries, int64_t rows) {
  return entries <= INT32_MAX && (width <= kMostScatteredWidth || AreMostlyEmpty(entries, rows));
}

void ScatterBags(const Context& context, const Bags& bags, std::span<const int64_t> bag_of,
                 int64_t rows, float empty, float* output) {
  const auto scatter = bags.width == 1 ? Scatter<1> : Scatter<0>;
  if (!AreMostlyEmpty(std::ssize(bag_of), rows))
    return scatter(context, bags, bag_of, rows, empty, output);

  // The bags that have entries are numbered afresh, so that an empty one costs only its fill. Until
  // that fill, the first element of such a bag holds its number.
  const auto number_of = [&](int64_t bag) -> float& { return output[bag * bags.width]; };
  for (const int64_t bag : bag_of) {
    if (bag >= 0) number_of(bag) = std::bit_cast<float>(-1);
  }
  std::vector<int64_t> used, renumbered(bag_of.begin(), bag_of.end());
  for (int64_t& bag : renumbered) {
    if (bag < 0) continue;
    if (std::bit_cast<int32_t>(number_of(bag)) < 0) {
      number_of(bag) = std::bit_cast<float>(static_cast<int32_t>(used.size()));
      used.push_back(bag);
    }
    bag = std::bit_cast<int32_t>(number_of(bag));
  }
  const Scratch pooled(std::ssize(used) * bags.width, context.workspace());
  scatter(context, bags, renumbered, std::ssize(used), empty, pooled.data());
  context.ParallelRanges(rows * bags.width, 0.25, [&](Range some) {
    if (empty == 0) std::memset(output + some.begin, 0, some.size() * sizeof(float));
    if (empty != 0) std::fill_n(output + some.begin, some.size(), empty);
  });
  for (int64_t i = 0; i < std::ssize(used); ++i)
    std::copy_n(pooled.data() + i * bags.width, bags.width, output + used[i] * bags.width);
}

}  // namespace zentf::compute
