#include "engine/steps/copy.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/small_vector.h"
#include "engine/microkernels/kernels.h"
#include "engine/runtime/context.h"

namespace zentf::steps {
namespace {

// The unit of work. Its source and its target fit in L1 together.
constexpr int64_t kTileBytes = 16 << 10;

// Strides are in bytes.
struct CopyAxis {
  int64_t size;
  int64_t from;
  int64_t to;
};

// A matrix of runs of consecutive bytes.
struct Tile {
  const char* source;
  char* target;
  CopyAxis rows;
  CopyAxis columns;
  int64_t run;
};

// A constant kRun makes each memcpy one move. Zero stands for any length.
template <int64_t kRun>
void CopyRuns(Tile tile) {
  if (tile.columns.size < std::min<int64_t>(tile.rows.size, 8)) std::swap(tile.rows, tile.columns);
  const CopyAxis columns = tile.columns;
  for (int64_t row = 0; row < tile.rows.size; ++row) {
    const char* source = tile.source + row * tile.rows.from;
    char* target = tile.target + row * tile.rows.to;
    int64_t left = columns.size;
    if constexpr (kRun != 0) {
      if (constexpr int64_t kRepeats = 32 / kRun; columns.from == 0 && columns.to == kRun) {
        char pattern[kRepeats * kRun];
        for (int64_t i = 0; i < kRepeats; ++i) std::memcpy(pattern + i * kRun, source, kRun);
        for (; left >= kRepeats; left -= kRepeats, target += sizeof(pattern)) {
          std::memcpy(target, pattern, sizeof(pattern));
        }
      }
    }
#pragma GCC unroll 4
    for (; left > 0; --left, source += columns.from, target += columns.to) {
      std::memcpy(target, source, kRun != 0 ? kRun : tile.run);
    }
  }
}

// Whether its runs are words, consecutive down the source's rows and along the target's columns.
bool TransposesWords(const Tile& tile) {
  const auto misfits =
      (reinterpret_cast<intptr_t>(tile.source) | reinterpret_cast<intptr_t>(tile.target) |
       tile.columns.from | tile.rows.to) %
      4;
  // A narrower tile would leave most lanes of the vectors empty.
  return tile.rows.from == 4 && tile.columns.to == 4 && tile.columns.from != 0 && misfits == 0 &&
         std::min(tile.rows.size, tile.columns.size) >= 4;
}

void TransposeWords(const Tile& tile) {
  microkernels::ActiveKernels().pack.transpose(
      {reinterpret_cast<const float*>(tile.source), tile.columns.from / 4},
      {reinterpret_cast<float*>(tile.target), tile.rows.to / 4, tile.rows.size, tile.columns.size});
}

void CopyTile(const Tile& tile) {
  switch (tile.run) {
    case 1:
      return CopyRuns<1>(tile);
    case 2:
      return CopyRuns<2>(tile);
    case 4:
      return TransposesWords(tile) ? TransposeWords(tile) : CopyRuns<4>(tile);
    case 8:
      return CopyRuns<8>(tile);
    case 16:
      return CopyRuns<16>(tile);
    default:
      return CopyRuns<0>(tile);
  }
}

using CopyAxes = SmallVector<CopyAxis, 8>;

// Drops axes of size 1, and merges neighbours that both sides walk as one.
CopyAxes MergedAxes(const Selection& from, const Selection& to, int64_t element) {
  CopyAxes axes;
  for (size_t i = 0; i < from.shape.size(); ++i) {
    if (from.shape[i] == 1) continue;
    const CopyAxis axis = {from.shape[i], from.strides[i] * element, to.strides[i] * element};
    if (!axes.empty() && axes.back().from == axis.from * axis.size &&
        axes.back().to == axis.to * axis.size) {
      axes.back() = {axes.back().size * axis.size, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

// Cuts the last two axes into tiles, and visits those in the target's order.
void CopyTiles(const Context& context, const char* source, char* target, CopyAxes axes,
               int64_t run) {
  while (axes.size() < 2) axes.insert(0, {1, 0, 0});
  const size_t last = axes.size() - 1;
  // In a transposition a tile must span the source's fastest axis too, to use whole cache lines.
  CopyAxis* fastest =
      std::find_if(axes.begin(), &axes[last], [&](CopyAxis a) { return a.from == run; });
  const bool transposes = run < 64 && fastest != &axes[last] && axes[last].from != 0;
  if (transposes) std::rotate(fastest, fastest + 1, &axes[last]);

  const CopyAxis rows = axes[last - 1];
  const CopyAxis columns = axes[last];
  const int64_t runs = std::max<int64_t>(kTileBytes / run, 1);
  const int64_t width = std::min(columns.size, transposes ? 32 : runs);
  const int64_t height = std::min(rows.size, RoundUp(CeilDiv(runs, width), transposes ? 16 : 1));
  axes[last - 1] = {CeilDiv(rows.size, height), rows.from * height, rows.to * height};
  axes[last] = {CeilDiv(columns.size, width), columns.from * width, columns.to * width};
  int64_t tiles = 1;
  for (const CopyAxis& axis : axes) tiles *= axis.size;

  const double cycles = CyclesToMove(height * width * std::max<int64_t>(run, 8)) + 20;
  context.ParallelRanges(tiles, cycles, [&](Range range) {
    Dims index(axes.size());
    for (int64_t rest = range.begin, axis = std::ssize(axes) - 1; rest > 0; --axis) {
      index[axis] = rest % axes[axis].size;
      rest /= axes[axis].size;
    }
    for (int64_t left = range.size(); left > 0; --left) {
      Tile tile = {source, target, rows, columns, run};
      for (size_t axis = 0; axis <= last; ++axis) {
        tile.source += index[axis] * axes[axis].from;
        tile.target += index[axis] * axes[axis].to;
      }
      tile.rows.size = std::min(height, rows.size - index[last - 1] * height);
      tile.columns.size = std::min(width, columns.size - index[last] * width);
      CopyTile(tile);
      for (size_t axis = last + 1; axis-- > 0; index[axis] = 0) {
        if (++index[axis] < axes[axis].size) break;
      }
    }
  });
}

bool IsConsecutive(const Selection& selection) {
  int64_t expected = 1;
  for (size_t axis = selection.shape.size(); axis-- > 0; expected *= selection.shape[axis]) {
    if (selection.shape[axis] != 1 && selection.strides[axis] != expected) return false;
  }
  return true;
}

// Works through the whole in bands of rows, so that each of its cache lines is visited once.
void Interleave(const Context& context, std::span<const Tensor> parts, int64_t rows,
                const Tensor& whole, bool joining) {
  const auto bytes = static_cast<int64_t>(whole.bytes());
  if (bytes == 0) return;
  const int64_t pitch = bytes / rows;
  SmallVector<int64_t, 32> starts = {0};
  for (const Tensor& part : parts) {
    starts.push_back(starts.back() + static_cast<int64_t>(part.bytes()) / rows);
  }
  const auto copy = [&](const Context& context, int64_t index, Range band) {
    const int64_t run = starts[index + 1] - starts[index];
    if (run == 0) return;
    char* source = parts[index].as<char>() + band.begin * run;
    char* target = whole.as<char>() + band.begin * pitch + starts[index];
    CopyAxis axis = {band.size(), run, pitch};
    if (!joining) {
      std::swap(source, target);
      std::swap(axis.from, axis.to);
    }
    if (band.size() == 1) return CopyBytes(context, target, source, run);
    CopyTile({source, target, {1, 0, 0}, axis, run});
  };

  const int64_t count = std::ssize(parts);
  if (bytes <= kTileBytes || (rows == 1 && count < 8)) {
    for (int64_t index = 0; index < count; ++index) copy(context, index, {0, rows});
    return;
  }
  const int64_t height = CeilDiv(kTileBytes, pitch);
  const double cycles = CyclesToMove(height * pitch / count) + 20;
  context.ParallelRanges(CeilDiv(rows, height) * count, cycles,
                         [&](const Context& context, Range tasks) {
                           int64_t row = tasks.begin / count * height;
                           int64_t index = tasks.begin % count;
                           for (int64_t left = tasks.size(); left > 0; --left) {
                             copy(context, index, {row, std::min(row + height, rows)});
                             if (++index == count) index = 0, row += height;
                           }
                         });
}

}  // namespace

void CopyBytes(const Context& context, void* target, const void* source, int64_t bytes) {
  const auto copy = [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(target) + begin, static_cast<const char*>(source) + begin,
                end - begin);
  };
  if (bytes > kTileBytes) {
    context.ParallelRanges(CeilDiv(bytes, kTileBytes), CyclesToMove(kTileBytes), [&](Range tiles) {
      copy(tiles.begin * kTileBytes, std::min(tiles.end * kTileBytes, bytes));
    });
  } else if (bytes > 0) {
    copy(0, bytes);
  }
}

void Copy(const Context& context, const Tensor& source, const Selection& from, const Tensor& target,
          const Selection& to) {
  const int64_t count = Product(from.shape);
  if (count == 0) return;
  const auto element = static_cast<int64_t>(SizeOf(source.dtype));
  const char* first_source = source.as<char>() + from.offset * element;
  char* first_target = target.as<char>() + to.offset * element;
  CopyAxes axes = MergedAxes(from, to, element);
  int64_t run = element;
  if (!axes.empty() && axes.back().from == element && axes.back().to == element) {
    run *= axes.back().size;
    axes.pop_back();
  }
  if (axes.empty()) {
    CopyBytes(context, first_target, first_source, run);
  } else if (axes.size() == 1 && count * element <= kTileBytes) {
    CopyTile({first_source, first_target, {1, 0, 0}, axes[0], run});
  } else {
    CopyTiles(context, first_source, first_target, axes, run);
  }
}

void Assign(const Context& context, const Tensor& value, const Tensor& target,
            const Selection& to) {
  if (Product(to.shape) == 0) return;
  const size_t rank = to.shape.size();
  const int64_t* first = value.shape.begin();
  while (std::cmp_greater(value.shape.end() - first, rank) && *first == 1) ++first;
  const Dims shape(first, value.shape.end());
  const auto fits = [](int64_t size, int64_t wanted) { return size == 1 || size == wanted; };
  Require(shape.size() <= rank &&
              std::equal(shape.begin(), shape.end(), to.shape.end() - shape.size(), fits),
          "Cannot broadcast input shape ", value.shape, " into final shape ", to.shape);
  Copy(context, value, {to.shape, BroadcastStrides(shape, rank)}, target, to);
}

Tensor Select(const Context& context, const Tensor& source, const Selection& from,
              const Dims& shape) {
  const bool is_view = Product(from.shape) > 0 && IsConsecutive(from);
  Tensor result =
      is_view ? source.View(shape, from.offset) : Tensor::Allocate(context, source.dtype, shape);
  if (!is_view) Copy(context, source, from, result, Selection::All(from.shape));
  result.NoteMagnitude(source.magnitude());
  return result;
}

Tensor Expand(const Context& context, const Tensor& tensor, const Dims& shape) {
  if (tensor.shape == shape) return tensor.View(shape);
  Tensor result = Tensor::Allocate(context, tensor.dtype, shape);
  Copy(context, tensor, {shape, BroadcastStrides(tensor.shape, shape.size())}, result,
       Selection::All(shape));
  return result;
}

Tensor Zeros(const Context& context, DType dtype, const Dims& shape) {
  static int64_t zero = 0;
  return Expand(context, {dtype, {}, &zero}, shape);
}

void Join(const Context& context, std::span<const Tensor> parts, int64_t rows,
          const Tensor& whole) {
  Interleave(context, parts, rows, whole, true);
}

void Separate(const Context& context, const Tensor& whole, int64_t rows,
              std::span<const Tensor> parts) {
  Interleave(context, parts, rows, whole, false);
}

Tensor CopyOf(const Context& context, const Tensor& tensor) {
  Tensor copy = Tensor::Allocate(context, tensor.dtype, tensor.shape);
  CopyBytes(context, copy.data, tensor.data, static_cast<int64_t>(tensor.bytes()));
  return copy;
}

}  // namespace zentf::steps
