#include "tensorflow_plugin/compute/embedding.h"

#include <algorithm>
#include <cmath>

#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/microkernels/kernels.h"
#include "tensorflow_plugin/runtime/context.h"
#include "tensorflow_plugin/runtime/memory.h"

namespace zentf::compute {
namespace {

// Rows lie at random, so nothing but a prefetch overlaps their misses. The pace matters more than
// the distance: on Zen 3, one prefetch for each line read is a third faster than a row at a time.
constexpr int64_t kRowsAhead = 16;

// Of a row that is only copied. The hardware takes over from there.
constexpr int64_t kPrefetchedFloats = 128;

// Bags whose ids are turned into addresses at one time.
constexpr int64_t kBagsAtOnce = 256;

int64_t StartOf(const Bags& bags, int64_t bag) {
  return bags.starts != nullptr ? bags.starts[bag] : bag * bags.bag_size;
}

float DivisorOf(const Bags& bags, int64_t count) {
  // An empty segment gives zeros; the mean over an empty axis is NaN.
  if (bags.pooling == Bags::Pooling::kSum || (count == 0 && bags.starts != nullptr)) return 1;
  const auto size = static_cast<float>(count);
  return bags.pooling == Bags::Pooling::kMean ? size : std::sqrt(size);
}

// In the words of TensorFlow's ops on segments, or of its Gather.
[[noreturn]] void RejectId(const Bags& bags, int64_t index, int64_t id) {
  if (bags.starts != nullptr)
    Reject("Bad: indices[", index, "] == ", id, " out of range [0, ", bags.table_rows, ")");
  Reject("indices[", index, "] = ", id, " is not in [0, ", bags.table_rows, ")");
}

void PoolBags(const Bags& bags, Range range, float* output, int64_t stride) {
  const int64_t first = StartOf(bags, range.begin);
  const int64_t count = StartOf(bags, range.end) - first;
  const ScratchOf<const float*> memory(count + kRowsAhead);
  const float** rows = memory.data();
  for (int64_t i = 0; i < count; ++i) {
    int64_t id = bags.ids.data != nullptr ? bags.ids[first + i] : first + i;
    if (id < 0) id += bags.wrap;
    if (id < 0 || id >= bags.table_rows) [[unlikely]]
      RejectId(bags, first + i, id);
    rows[i] = bags.table + id * bags.width;
  }

  std::fill_n(rows + count, kRowsAhead, bags.table);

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
    combine({rows + ids.begin, ids.size(), weights, DivisorOf(bags, ids.size()), false, kRowsAhead},
            bags.width, out);
  }
}

}  // namespace

void LookUp(const Context& context, std::span<const Bags> parts, int64_t rows, float* output) {
  int64_t stride = 0;
  double cycles = 0;
  for (const Bags& part : parts) {
    stride += part.width;
    cycles += static_cast<double>((part.bag_size + 1) * (part.width + 32)) * 0.5;
  }
  context.ParallelRanges(rows, cycles, [&](Range range) {
    for (int64_t row = range.begin; row < range.end; row += kBagsAtOnce) {
      float* out = output;
      for (const Bags& part : parts) {
        PoolBags(part, {row, std::min(range.end, row + kBagsAtOnce)}, out, stride);
        out += part.width;
      }
    }
  });
}

}  // namespace zentf::compute
