#include "tensorflow_plugin/compute/reduce.h"

#include <algorithm>

#include "tensorflow_plugin/runtime/context.h"
#include "tensorflow_plugin/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;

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

}  // namespace

void Reduce(const Context& context, const Reduction& reduction, const float* input, float* output) {
  if (reduction.inner == 1 && reduction.count <= kShortRow && !reduction.maximum)
    return SumShortRows(context, reduction, input, output);
  const int64_t chunks = CeilDiv(reduction.count, reduction.inner == 1 ? kChunkValues : kChunkRows);
  if (chunks <= 1) return ReduceChunks(context, reduction, 1, input, output);
  const Scratch partial(reduction.outer * chunks * reduction.inner, context.pool());
  Reduction first = reduction;
  first.divisor = 1;
  ReduceChunks(context, first, chunks, input, partial.data());
  Reduction rest = reduction;
  rest.count = chunks;
  Reduce(context, rest, partial.data(), output);
}

void Softmax(const Context& context, const float* input, int64_t rows, int64_t columns,
             float* output) {
  context.ParallelRanges(rows, 50 + static_cast<double>(columns), [&](Range range) {
    ActiveKernels().reduce.softmax(
        {input + range.begin * columns, columns},
        {output + range.begin * columns, columns, range.size(), columns});
  });
}

void Normalize(const Context& context, const Normalization& norm, const Epilogue& epilogue,
               const float* input, const float* residual, float* output) {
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
