#include "tensorflow_plugin/compute/attention.h"

#include <algorithm>

#include "tensorflow_plugin/compute/matmul.h"
#include "tensorflow_plugin/runtime/context.h"
#include "tensorflow_plugin/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::Target;

// One head's matrices.
class Head {
 public:
  Head(const Attention& attention, int64_t index)
      : attention_(attention),
        index_(index),
        queries_(Of(attention.queries)),
        keys_{Of(attention.keys[0]), Of(attention.keys[1])},
        values_{Of(attention.values[0]), Of(attention.values[1])},
        output_(Of(attention.output)),
        length_(keys_[0].rows + keys_[1].rows) {}

  void Attend(const Context& context, Range rows) const {
    const auto readable = [](const Matrix& matrix) {
      return matrix.rows == 0 || matrix.HasFloatRows();
    };
    if (rows.size() <= microkernels::kFewRows && readable(queries_) && readable(output_) &&
        std::all_of(keys_, keys_ + 2, readable) && std::all_of(values_, values_ + 2, readable)) {
      for (int64_t row = rows.begin; row < rows.end; ++row) AttendOne(row);
    } else {
      AttendMany(context, rows);
    }
  }

 private:
  Matrix Of(const Heads& heads) const {
    Matrix matrix = heads.first;
    matrix.data = matrix.floats() + OffsetOf(index_, attention_.heads, heads.strides);
    return matrix;
  }
  int64_t ScoreRow(int64_t row) const { return index_ * output_.rows + row; }
  float* OutputRow(int64_t row) const {
    return const_cast<float*>(output_.floats()) + row * output_.row_stride;
  }

  void Weigh(int64_t row, const Target& scores) const {
    ActiveKernels().reduce.softmax({scores.data, scores.stride}, scores);
    attention_.weights->Apply(ScoreRow(row), 0, scores);
  }

  // Decoding: the cache is read once, where it lies.
  void AttendOne(int64_t row) const {
    const microkernels::ReduceKernels& kernels = ActiveKernels().reduce;
    const Scratch scores(length_);
    const ScratchOf<const float*> value_rows(length_);
    for (int64_t part = 0, at = 0; part < 2; at += keys_[part++].rows) {
      kernels.dots({keys_[part].floats(), keys_[part].row_stride}, keys_[part].rows,
                   queries_.floats() + row * queries_.row_stride, queries_.columns,
                   scores.data() + at);
      for (int64_t i = 0; i < values_[part].rows; ++i) {
        value_rows.data()[at + i] = values_[part].floats() + i * values_[part].row_stride;
      }
    }
    const Target tile = {scores.data(), length_, 1, length_};
    attention_.scores->Apply(ScoreRow(row), 0, tile);
    Weigh(row, tile);
    kernels.combine({value_rows.data(), length_, scores.data()}, output_.columns, OutputRow(row));
  }

  PackedMatrix PackJoined(const Context& context, const Matrix (&parts)[2], bool transposed,
                          float* memory) const {
    Matrix whole = parts[1];
    const int64_t stride = RoundUp(whole.columns, ActiveKernels().lanes);
    const Scratch joined(parts[0].rows > 0 ? length_ * stride : 0, context.pool());
    if (parts[0].rows > 0) {
      CopyPadded(parts[0], joined.data(), stride);
      CopyPadded(parts[1], joined.data() + parts[0].rows * stride, stride);
      whole = {joined.data(), length_, whole.columns, stride};
    }
    return PackInto(context, transposed ? whole.Transposed() : whole, memory);
  }

  void AttendMany(const Context& context, Range rows) const {
    const Scratch key_memory(PackedFloats(queries_.columns, length_), context.pool());
    const Scratch value_memory(PackedFloats(length_, output_.columns), context.pool());
    const PackedMatrix keys = PackJoined(context, keys_, true, key_memory.data());
    const PackedMatrix values = PackJoined(context, values_, false, value_memory.data());

    // Whole rows of scores need no running maximum. A block of them should stay in L1; with long
    // rows it still has enough queries to hide reading the keys and values again.
    const int64_t stride = RoundUp(length_, 16) + (length_ % 256 == 0 ? 16 : 0);
    const int64_t block = std::min(rows.size(), stride <= 128 || stride > 1024 ? int64_t{48} : 24);
    const Scratch scores(block * stride, context.pool());
    const bool scatters = !output_.HasFloatRows();
    const Scratch gathered(scatters ? block * output_.columns : 0);
    for (int64_t row = rows.begin; row < rows.end; row += block) {
      const int64_t height = std::min(block, rows.end - row);
      const Target tile = {scores.data(), stride, height, length_};
      MultiplyHere(context, {.a = queries_.Block({row, row + height}, {0, queries_.columns}),
                             .b = &keys,
                             .c = tile.data,
                             .c_stride = stride,
                             .epilogue = attention_.scores,
                             .first_row = ScoreRow(row)});
      Weigh(row, tile);
      MultiplyHere(context, {.a = {tile.data, height, length_, stride},
                             .b = &values,
                             .c = scatters ? gathered.data() : OutputRow(row),
                             .c_stride = scatters ? output_.columns : output_.row_stride});
      for (int64_t i = 0; scatters && i < height * output_.columns; ++i) {
        OutputRow(row + i / output_.columns)[i % output_.columns * output_.column_stride] =
            gathered.data()[i];
      }
    }
  }

  const Attention& attention_;
  const int64_t index_;
  const Matrix queries_;
  const Matrix keys_[2];
  const Matrix values_[2];
  const Matrix output_;
  const int64_t length_;
};

}  // namespace

void Attend(const Context& context, const Attention& attention) {
  const int64_t heads = Product(attention.heads);
  const int64_t queries = attention.output.first.rows;
  const int64_t length = attention.keys[0].first.rows + attention.keys[1].first.rows;
  const int64_t width = attention.queries.first.columns + attention.output.first.columns;
  // The softmax costs about as much as 32 more columns; reading the cache, as 16 more queries.
  const int threads = context.ThreadsFor(static_cast<double>(heads) *
                                         ProductCycles(queries + 16, width + 32, length));
  // Each part of a head packs its keys again, so heads are cut only to keep the threads busy.
  const int64_t parts =
      threads == 1 ? 1 : std::min(CeilDiv(4 * int64_t{threads}, heads), CeilDiv(queries, 48));
  context.ParallelFor(threads, heads * parts, [&](const Context& context, int64_t task) {
    Head(attention, task / parts).Attend(context, EvenShare(queries, parts, task % parts));
  });
}

}  // namespace zentf::compute
