// A group's channels are too few to fill a vector. So moments are taken for each channel, over
// chunks of positions, and then pooled.
#include "engine/compute/reductions/group_norm.h"

#include <algorithm>

#include "engine/compute/reductions/moments.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::Moments;
using microkernels::Term;

// A strip of so many stays in L1 for its second sweep, and their pooling is a tenth of the work.
constexpr int64_t kChunkPositions = 128;

// Of a block that stays in L1 for the epilogue.
constexpr int64_t kBlockValues = 2048;

}  // namespace

void NormalizeGroups(const Context& context, const GroupNormalization& norm,
                     const Epilogue& epilogue, const float* input, float* output) {
  const int64_t channels = norm.channels;
  const int64_t chunks = CeilDiv(norm.positions, kChunkPositions);
  const auto rows_of = [&](int64_t chunk) {
    const Range own = EvenShare(norm.positions, chunks, chunk % chunks);
    const int64_t before = chunk / chunks * norm.positions;
    return Range{before + own.begin, before + own.end};
  };
  const auto chunk_values = static_cast<double>(rows_of(0).size() * channels);

  const ScratchOf<Moments> moments(norm.examples * chunks * channels, context.workspace());
  context.ParallelRanges(norm.examples * chunks, 0.3 * chunk_values, [&](Range some) {
    for (int64_t chunk = some.begin; chunk < some.end; ++chunk) {
      const Range rows = rows_of(chunk);
      ActiveKernels().reduce.column_moments({input + rows.begin * channels, channels}, rows.size(),
                                            channels, moments.data() + chunk * channels);
    }
  });

  // For each example, a row of means, one of scales and one of shifts.
  const Scratch terms(norm.examples * 3 * channels, context.workspace());
  const int64_t width = channels / norm.groups;
  context.ParallelRanges(
      norm.examples * norm.groups, static_cast<double>(50 + 6 * chunks * width), [&](Range some) {
        for (int64_t group = some.begin; group < some.end; ++group) {
          const int64_t example = group / norm.groups, first = group % norm.groups * width;
          PooledMoments pooled;
          for (int64_t chunk = 0; chunk < chunks; ++chunk) {
            const Moments* parts = moments.data() + (example * chunks + chunk) * channels + first;
            const int64_t count = EvenShare(norm.positions, chunks, chunk).size();
            for (int64_t i = 0; i < width; ++i) pooled.Add(parts[i], count);
          }
          const auto [mean, scale, shift] = pooled.With(norm.epsilon);
          float* row = terms.data() + example * 3 * channels + first;
          std::fill_n(row, width, mean);
          std::fill_n(row + channels, width, scale);
          std::fill_n(row + 2 * channels, width, shift);
        }
      });

  const int64_t block = CeilDiv(kBlockValues, channels);
  context.ParallelRanges(
      norm.examples * chunks, (0.5 + epilogue.CyclesPerElement()) * chunk_values, [&](Range some) {
        for (int64_t chunk = some.begin; chunk < some.end; ++chunk) {
          const float* own = terms.data() + chunk / chunks * 3 * channels;
          const Term standardise[] = {{Term::Kind::kSubtract, false, own},
                                      {Term::Kind::kMultiply, false, own + channels},
                                      {Term::Kind::kAdd, false, own + 2 * channels}};
          const Range rows = rows_of(chunk);
          for (int64_t row = rows.begin; row < rows.end; row += block) {
            const microkernels::Target to = {output + row * channels, channels,
                                             std::min(block, rows.end - row), channels};
            ActiveKernels().elementwise.finish({input + row * channels, channels},
                                               {standardise, std::ssize(standardise)}, to);
            epilogue.Apply(row, 0, to);
          }
        }
      });
}

}  // namespace zentf::compute
