#include "engine/compute/reductions/reduce.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "engine/compute/reductions/moments.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::Moments;

// Long reductions go in rounds of chunks. That gives threads something to share, and keeps the
// rounding error of a sum near that of a tree.
constexpr int64_t kChunkValues = 16384;
constexpr int64_t kChunkRows = 64;
constexpr int64_t kStripColumns = 1024;

// To [outer, chunks, inner].
void ReduceChunks(const Context& context, const Reduction& r, int64_t chunks, const float* input,
                  float* output) {
  const microkernels::ReduceKernels& kernels = ActiveKernels().reduce;
  const int64_t strips = CeilDiv(r.inner, kStripColumns);
  const int64_t each = CeilDiv(r.count, chunks) * CeilDiv(r.inner, strips);
  context.ParallelRanges(
      r.outer * chunks * strips, 20 + 0.25 * static_cast<double>(each), [&](Range tasks) {
        const float* rows[kChunkRows];
        for (int64_t task = tasks.begin; task < tasks.end; ++task) {
          const int64_t slot = strips == 1 ? task : task / strips;
          const Range chunk =
              chunks == 1 ? Range{0, r.count} : EvenShare(r.count, chunks, slot % chunks);
          const float* first =
              input + ((chunks == 1 ? slot : slot / chunks) * r.count + chunk.begin) * r.inner;
          if (r.inner == 1) {
            output[slot] =
                (r.maximum ? kernels.maximum : kernels.sum)(first, chunk.size()) / r.divisor;
            continue;
          }
          const int64_t column = (task - slot * strips) * kStripColumns;
          for (int64_t i = 0; i < chunk.size(); ++i) rows[i] = first + i * r.inner + column;
          kernels.combine({rows, chunk.size(), nullptr, r.divisor, r.maximum},
                          std::min(kStripColumns, r.inner - column),
                          output + slot * r.inner + column);
        }
      });
}

// For rows as short as this, the sum across a vector's lanes is most of the work.
constexpr int64_t kShortRow = 32;

// As products with ones, which share that work among several rows.
void SumShortRows(const Context& context, const Reduction& r, const float* input, float* output) {
  float ones[kShortRow];
  std::fill_n(ones, r.count, 1.0F);
  context.ParallelRanges(r.outer, 4 + 0.25 * static_cast<double>(r.count), [&](Range rows) {
    const microkernels::ReduceKernels& kernels = ActiveKernels().reduce;
    float* sums = output + rows.begin;
    kernels.dots({input + rows.begin * r.count, r.count}, rows.size(), ones, r.count, sums);
    if (r.divisor != 1) kernels.combine({&sums, 1, nullptr, r.divisor}, rows.size(), sums);
  });
}

// Calls visit(index of the chunk, offset, count) for all the chunks of all the rows.
void ForEachChunk(const Context& context, int64_t rows, int64_t columns, int64_t chunks,
                  FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  context.ParallelRanges(rows * chunks, static_cast<double>(CeilDiv(columns, chunks)),
                         [&](Range some) {
                           for (int64_t index = some.begin; index < some.end; ++index) {
                             const Range chunk = EvenShare(columns, chunks, index % chunks);
                             visit(index, index / chunks * columns + chunk.begin, chunk.size());
                           }
                         });
}

bool RowsAreTooFew(const Context& context, int64_t rows, int64_t columns) {
  const auto cycles = static_cast<double>(rows * columns);
  return columns >= 2 * kChunkValues && !context.deterministic() &&
         rows < context.TeamFor(cycles).ThreadsFor(cycles);
}

// Each chunk's own softmax is scaled by its share.
void SoftmaxInChunks(const Context& context, const float* input, int64_t rows, int64_t columns,
                     bool safe, float* output) {
  const microkernels::ReduceKernels& kernels = ActiveKernels().reduce;
  const int64_t chunks = columns / kChunkValues;
  std::vector<float> peaks(rows * chunks), shares(rows * chunks);
  ForEachChunk(context, rows, columns, chunks, [&](int64_t index, int64_t at, int64_t count) {
    peaks[index] = kernels.maximum(input + at, count);
    if (peaks[index] == -INFINITY) return static_cast<void>(std::fill_n(output + at, count, 0.0F));
    kernels.softmax({input + at, count}, {output + at, count, 1, count}, false);
    // The peak's own power is 1, so the largest output is 1 over the sum of the powers.
    shares[index] = 1 / kernels.maximum(output + at, count);
  });
  for (int64_t first = 0; first < rows * chunks; first += chunks) {
    const float peak = kernels.maximum(&peaks[first], chunks);
    if (safe && peak == -INFINITY) continue;  // Its outputs are zeros already.
    for (int64_t i = first; i < first + chunks; ++i) shares[i] *= std::exp(peaks[i] - peak);
    const float total = kernels.sum(&shares[first], chunks);
    for (int64_t i = first; i < first + chunks; ++i) shares[i] /= total;
  }
  ForEachChunk(context, rows, columns, chunks, [&](int64_t index, int64_t at, int64_t count) {
    const float* own = output + at;
    kernels.combine({&own, 1, &shares[index]}, count, output + at);
  });
}

void NormalizeInChunks(const Context& context, const Normalization& norm, const Epilogue& epilogue,
                       const float* input, const float* residual, float* output) {
  const microkernels::ReduceKernels& kernels = ActiveKernels().reduce;
  const int64_t chunks = norm.count / kChunkValues;
  const float* values = residual != nullptr ? output : input;
  std::vector<Moments> parts(norm.rows * chunks);
  ForEachChunk(context, norm.rows, norm.count, chunks,
               [&](int64_t index, int64_t at, int64_t count) {
                 if (residual != nullptr) {
                   const float* both[] = {input + at, residual + at};
                   kernels.combine({both, 2}, count, output + at);
                 }
                 parts[index] = kernels.moments(values + at, count, norm.centred);
               });
  std::vector<PooledMoments> whole(norm.rows);
  for (int64_t i = 0; i < norm.rows * chunks; ++i)
    whole[i / chunks].Add(parts[i], EvenShare(norm.count, chunks, i % chunks).size());
  ForEachChunk(context, norm.rows, norm.count, chunks,
               [&](int64_t index, int64_t at, int64_t count) {
                 const auto [mean, scale, shift] = whole[index / chunks].With(norm.epsilon);
                 kernels.standardize(values + at, count, mean, scale, shift, output + at);
                 // A chunk may begin and end within a line of the last axis.
                 for (const int64_t end = at + count, width = norm.last_axis; at < end;) {
                   const int64_t columns = std::min(end - at, width - at % width);
                   const int64_t lines = columns == width ? (end - at) / width : 1;
                   epilogue.Apply(at / width, at % width, {output + at, width, lines, columns});
                   at += lines * columns;
                 }
               });
}

// The largest that `measure` finds in any range of the items, with infinity for NaN.
float LargestOver(const Context& context, int64_t count, double cycles_each,
                  FunctionRef<float(Range)> measure) {
  std::atomic<float> largest = 0;
  context.ParallelRanges(count, cycles_each, [&](Range some) {
    const float found = measure(some);
    const float bound = std::isnan(found) ? INFINITY : found;
    for (float seen = largest; seen < bound && !largest.compare_exchange_weak(seen, bound);) {
    }
  });
  return largest;
}

}  // namespace

void Reduce(const Context& context, const Reduction& reduction, const float* input, float* output) {
  if (reduction.inner == 1 && reduction.count <= kShortRow && !reduction.maximum)
    return SumShortRows(context, reduction, input, output);
  const int64_t chunks = CeilDiv(reduction.count, reduction.inner == 1 ? kChunkValues : kChunkRows);
  if (chunks <= 1) return ReduceChunks(context, reduction, 1, input, output);
  const Scratch partial(reduction.outer * chunks * reduction.inner, context.workspace());
  Reduction first = reduction;
  first.divisor = 1;
  ReduceChunks(context, first, chunks, input, partial.data());
  Reduction rest = reduction;
  rest.count = chunks;
  Reduce(context, rest, partial.data(), output);
}

float Magnitude(const Context& context, const float* values, int64_t count) {
  return LargestOver(context, count, 0.25, [&](Range some) {
    return ActiveKernels().reduce.magnitude(values + some.begin, some.size());
  });
}

float LongestRow(const Context& context, const float* matrix, int64_t rows, int64_t columns) {
  return std::sqrt(
      LargestOver(context, rows, 20 + 0.25 * static_cast<double>(columns), [&](Range some) {
        const Scratch squares(some.size());
        for (int64_t i = 0; i < some.size(); ++i) {
          const float* row = matrix + (some.begin + i) * columns;
          ActiveKernels().reduce.dots({row, columns}, 1, row, columns, squares.data() + i);
        }
        return ActiveKernels().reduce.magnitude(squares.data(), some.size());
      }));
}

float LongestColumn(const Context& context, const float* matrix, int64_t rows, int64_t columns) {
  return std::sqrt(LargestOver(context, columns, 0.5 * static_cast<double>(rows), [&](Range some) {
    const Scratch memory(2 * some.size());
    const microkernels::Target sums = {memory.data(), 0, 1, some.size()};
    const microkernels::Target squares = {sums.data + some.size(), 0, 1, some.size()};
    const microkernels::Source both[] = {{sums.data}, {squares.data}};
    std::fill_n(sums.data, some.size(), 0.0F);
    for (int64_t row = 0; row < rows; ++row) {
      const microkernels::Source values = {matrix + row * columns + some.begin};
      ActiveKernels().elementwise.apply(Opcode::kSquare, &values, squares);
      ActiveKernels().elementwise.apply(Opcode::kAdd, both, sums);
    }
    return ActiveKernels().reduce.magnitude(sums.data, some.size());
  }));
}

void Softmax(const Context& context, const float* input, int64_t rows, int64_t columns, bool safe,
             float* output) {
  if (RowsAreTooFew(context, rows, columns))
    return SoftmaxInChunks(context, input, rows, columns, safe, output);
  context.ParallelRanges(rows, 50 + static_cast<double>(columns), [&](Range range) {
    ActiveKernels().reduce.softmax({input + range.begin * columns, columns},
                                   {output + range.begin * columns, columns, range.size(), columns},
                                   safe);
  });
}

void Normalize(const Context& context, const Normalization& norm, const Epilogue& epilogue,
               const float* input, const float* residual, float* output) {
  if (RowsAreTooFew(context, norm.rows, norm.count))
    return NormalizeInChunks(context, norm, epilogue, input, residual, output);
  // The epilogue follows after about 8 KiB, which is still in L1.
  const int64_t group = CeilDiv(2048, norm.count);
  const int64_t lines = norm.count / norm.last_axis;
  context.ParallelRanges(norm.rows, 100 + 0.75 * static_cast<double>(norm.count), [&](Range rows) {
    for (int64_t first = rows.begin; first < rows.end; first += group) {
      const int64_t end = std::min(rows.end, first + group);
      for (int64_t at = first * norm.count; at < end * norm.count; at += norm.count) {
        ActiveKernels().reduce.normalize(input + at, residual != nullptr ? residual + at : nullptr,
                                         norm.count, norm.centred, norm.epsilon, output + at);
      }
      epilogue.Apply(
          first * lines, 0,
          {output + first * norm.count, norm.last_axis, (end - first) * lines, norm.last_axis});
    }
  });
}

}  // namespace zentf::compute
