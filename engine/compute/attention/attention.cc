#include "engine/compute/attention/attention.h"

#include <algorithm>

#include "engine/compute/attention/plan_attention.h"
#include "engine/compute/products/matmul.h"
#include "engine/runtime/context.h"
#include "engine/runtime/float_mode.h"
#include "engine/runtime/memory.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::Target;

int64_t ExampleOf(const Attention& attention, int64_t head) {
  return head / Product(std::span(attention.heads).subspan(1));
}

// One head's matrices, with only the keys that are live. Those are numbered without gaps.
class Head {
 public:
  // It will attend with `rows` queries at once.
  Head(const Attention& attention, int64_t index, LiveKeys live, int64_t rows)
      : attention_(attention),
        index_(index),
        queries_(Of(attention.queries)),
        keys_{Of(attention.keys[0]), Of(attention.keys[1])},
        values_{Of(attention.values[0]), Of(attention.values[1])},
        output_(Of(attention.output)) {
    const int64_t past = keys_[0].rows;
    // A product's epilogue cannot jump over columns.
    if (!ReadsInPlace(rows) && live[0].size() > 0 && live[1].size() > 0)
      live[0].end = live[1].begin = past;
    for (const int part : {0, 1}) {
      const int64_t first = live[part].size() > 0 ? live[part].begin - part * past : 0;
      const Range own = {first, first + live[part].size()};
      keys_[part] = keys_[part].Block(own, {0, keys_[part].columns});
      values_[part] = values_[part].Block(own, {0, values_[part].columns});
      first_columns_[part] = live[part].begin;
      length_ += own.size();
    }
  }

  int64_t length() const { return length_; }

  void Attend(const Context& context, Range rows) const {
    if (!ReadsInPlace(rows.size())) return AttendMany(context, rows);
    const Scratch scores(length_);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      ScoreOne(row, {0, length_}, scores.data());
      Weigh(row, {scores.data(), length_, 1, length_}, 0);
      MixOne(scores.data(), {0, length_}, OutputRow(row));
    }
  }

  // The same in phases, for all the queries. `scores` has a row of all the keys for each.
  void Score(const Context& context, Range keys, float* scores) const {
    if (ReadsInPlace(queries_.rows)) {
      for (int64_t row = 0; row < queries_.rows; ++row) ScoreOne(row, keys, scores + row * length_);
      return;
    }
    const Scratch memory(PackedFloats(queries_.columns, keys.size()));
    const PackedMatrix packed = PackJoined(context, keys_, keys, true, memory.data());
    MultiplyHere(context, {.a = queries_,
                           .b = &packed,
                           .c = scores + keys.begin,
                           .c_stride = length_,
                           .epilogue = attention_.scores,
                           .first_row = ScoreRow(0),
                           .first_column = ColumnOf(keys.begin)});
  }

  // The tile starts at the key `first`.
  void Weigh(int64_t row, const Target& scores, int64_t first) const {
    ActiveKernels().reduce.softmax({scores.data, scores.stride}, scores, attention_.safe);
    Apply(*attention_.weights, row, scores, first);
  }

  void Mix(const Context& context, const float* weights, Range keys, float* sums) const {
    if (ReadsInPlace(queries_.rows)) {
      for (int64_t row = 0; row < queries_.rows; ++row)
        MixOne(weights + row * length_, keys, sums + row * output_.columns);
      return;
    }
    const Scratch memory(PackedFloats(keys.size(), output_.columns));
    const PackedMatrix packed = PackJoined(context, values_, keys, false, memory.data());
    MultiplyHere(context, {.a = {weights + keys.begin, queries_.rows, keys.size(), length_},
                           .b = &packed,
                           .c = sums,
                           .c_stride = output_.columns});
  }

  void Store(int64_t row, const float* values) const {
    for (int64_t i = 0; i < output_.columns; ++i)
      OutputRow(row)[i * output_.column_stride] = values[i];
  }

 private:
  Matrix Of(const Heads& heads) const {
    Matrix matrix = heads.first;
    int64_t offset = OffsetOf(index_, attention_.heads, heads.strides);
    if (heads.shifts != nullptr)
      offset += heads.shifts[ExampleOf(attention_, index_)] * matrix.row_stride;
    matrix.data = matrix.floats() + offset;
    return matrix;
  }
  int64_t ScoreRow(int64_t row) const { return index_ * output_.rows + row; }
  float* OutputRow(int64_t row) const {
    return const_cast<float*>(output_.floats()) + row * output_.row_stride;
  }

  // Where a key lies among all, as the formulas count them.
  int64_t ColumnOf(int64_t key) const {
    return key < keys_[0].rows ? first_columns_[0] + key : first_columns_[1] + key - keys_[0].rows;
  }

  void Apply(const Epilogue& formula, int64_t row, const Target& tile, int64_t first) const {
    const int64_t past = std::clamp<int64_t>(keys_[0].rows - first, 0, tile.columns);
    for (const Range part : {Range{0, past}, Range{past, tile.columns}}) {
      if (part.size() == 0) continue;
      formula.Apply(ScoreRow(row), ColumnOf(first + part.begin),
                    {tile.data + part.begin, tile.stride, tile.rows, part.size()});
    }
  }

  // The panels of the packed keys that these queries need.
  Range PanelsFor(Range rows, const PackedMatrix& keys) const {
    const auto [past, present] = attention_.reach->Of({ScoreRow(rows.begin), ScoreRow(rows.end)});
    const int64_t begin = (past.size() > 0 ? past : present).begin - ColumnOf(0);
    const int64_t end = (present.size() > 0 ? present : past).end - ColumnOf(0);
    return {begin / keys.panel_width, CeilDiv(end, keys.panel_width)};
  }

  // Those of the keys, or of their values, that lie in one of the two parts.
  static Matrix RowsOf(const Matrix (&parts)[2], int part, Range keys) {
    const auto local = [&](int64_t key) {
      return std::clamp<int64_t>(key - part * parts[0].rows, 0, parts[part].rows);
    };
    return parts[part].Block({local(keys.begin), local(keys.end)}, {0, parts[part].columns});
  }

  // Decoding: the cache is read once, where it lies.
  bool ReadsInPlace(int64_t rows) const {
    const auto readable = [](const Matrix& matrix) {
      return matrix.rows == 0 || matrix.HasFloatRows();
    };
    return rows <= microkernels::kFewRows && readable(queries_) && readable(output_) &&
           std::all_of(keys_, keys_ + 2, readable) && std::all_of(values_, values_ + 2, readable);
  }

  void ScoreOne(int64_t row, Range keys, float* scores) const {
    float* next = scores + keys.begin;
    for (const int part : {0, 1}) {
      const Matrix some = RowsOf(keys_, part, keys);
      ActiveKernels().reduce.dots({some.floats(), some.row_stride}, some.rows,
                                  queries_.floats() + row * queries_.row_stride, queries_.columns,
                                  next);
      next += some.rows;
    }
    Apply(*attention_.scores, row, {scores + keys.begin, length_, 1, keys.size()}, keys.begin);
  }

  void MixOne(const float* weights, Range keys, float* sums) const {
    const ScratchOf<const float*> value_rows(keys.size());
    const float** next = value_rows.data();
    for (const int part : {0, 1}) {
      const Matrix some = RowsOf(values_, part, keys);
      for (int64_t i = 0; i < some.rows; ++i) *next++ = some.floats() + i * some.row_stride;
    }
    ActiveKernels().reduce.combine({value_rows.data(), keys.size(), weights + keys.begin},
                                   output_.columns, sums);
  }

  static PackedMatrix PackJoined(const Context& context, const Matrix (&parts)[2], Range keys,
                                 bool transposed, float* memory) {
    const Matrix first = RowsOf(parts, 0, keys);
    Matrix whole = RowsOf(parts, 1, keys);
    const int64_t stride = RoundUp(whole.columns, ActiveKernels().lanes);
    const Scratch joined(first.rows > 0 ? keys.size() * stride : 0, context.workspace());
    if (first.rows > 0) {
      CopyPadded(first, joined.data(), stride);
      CopyPadded(whole, joined.data() + first.rows * stride, stride);
      whole = {joined.data(), keys.size(), whole.columns, stride};
    }
    return PackInto(context, transposed ? whole.Transposed() : whole, memory);
  }

  void AttendMany(const Context& context, Range rows) const {
    const Scratch key_memory(PackedFloats(queries_.columns, length_), context.workspace());
    const Scratch value_memory(PackedFloats(length_, output_.columns), context.workspace());
    const PackedMatrix keys = PackJoined(context, keys_, {0, length_}, true, key_memory.data());
    const PackedMatrix values =
        PackJoined(context, values_, {0, length_}, false, value_memory.data());

    // Whole rows of scores need no running maximum. A block of them should stay in L1; with long
    // rows it still has enough queries to hide reading the keys and values again.
    const int64_t stride = RoundUp(length_, 16) + (length_ % 256 == 0 ? 16 : 0);
    const int64_t block = std::min(rows.size(), stride <= 128 || stride > 1024 ? int64_t{48} : 24);
    const Scratch scores(block * stride, context.workspace());
    const bool scatters = !output_.HasFloatRows();
    const Scratch gathered(scatters ? block * output_.columns : 0);
    for (int64_t row = rows.begin; row < rows.end; row += block) {
      const int64_t height = std::min(block, rows.end - row);
      const Range panels = PanelsFor({row, row + height}, keys);
      const Range live = keys.ColumnsOf(panels);
      MultiplyBlock({.a = queries_.Block({row, row + height}, {0, queries_.columns}),
                     .b = &keys,
                     .c = scores.data(),
                     .c_stride = stride,
                     .epilogue = attention_.scores,
                     .first_row = ScoreRow(row),
                     .first_column = ColumnOf(0)},
                    {0, height}, panels, context.deterministic());
      Weigh(row, {scores.data() + live.begin, stride, height, live.size()}, live.begin);
      MultiplyBlock({.a = {scores.data(), height, length_, stride},
                     .b = &values,
                     .c = scatters ? gathered.data() : OutputRow(row),
                     .c_stride = scatters ? output_.columns : output_.row_stride},
                    {0, height}, {0, values.panels()}, live, context.deterministic());
      for (int64_t i = 0; scatters && i < height; ++i)
        Store(row + i, gathered.data() + i * output_.columns);
    }
  }

  const Attention& attention_;
  const int64_t index_;
  const Matrix queries_;
  Matrix keys_[2];
  Matrix values_[2];
  const Matrix output_;
  int64_t first_columns_[2] = {};
  int64_t length_ = 0;
};

void AttendByKeys(const Context& context, const Attention& attention, const AttentionSizes& s,
                  const AttentionPlan& plan) {
  const int64_t parts = plan.key_parts;
  const int64_t rows = s.heads * s.queries;
  const Scratch scores(rows * s.keys, context.workspace());
  const Scratch sums(rows * parts * s.value_width, context.workspace());
  const auto head_at = [&](int64_t index) {
    return Head(attention, index, attention.reach->OfAll(), s.queries);
  };
  const auto scores_of = [&](int64_t head) { return scores.data() + head * s.queries * s.keys; };
  const auto sums_of = [&](int64_t task) { return sums.data() + task * s.queries * s.value_width; };

  context.Run(plan.launch, [&](const Context& context, int64_t task) {
    head_at(task / parts)
        .Score(context, EvenShare(s.keys, parts, task % parts), scores_of(task / parts));
  });
  context.ParallelRanges(rows, static_cast<double>(s.keys), [&](Range some) {
    for (int64_t row = some.begin; row < some.end; ++row) {
      head_at(row / s.queries)
          .Weigh(row % s.queries, {scores.data() + row * s.keys, s.keys, 1, s.keys}, 0);
    }
  });
  context.Run(plan.launch, [&](const Context& context, int64_t task) {
    head_at(task / parts)
        .Mix(context, scores_of(task / parts), EvenShare(s.keys, parts, task % parts),
             sums_of(task));
  });
  context.ParallelRanges(rows, 0.4 * static_cast<double>(parts * s.value_width), [&](Range some) {
    const ScratchOf<const float*> sources(parts);
    const Scratch total(s.value_width);
    for (int64_t row = some.begin; row < some.end; ++row) {
      const int64_t head = row / s.queries;
      for (int64_t part = 0; part < parts; ++part)
        sources.data()[part] = sums_of(head * parts + part) + row % s.queries * s.value_width;
      ActiveKernels().reduce.combine({sources.data(), parts}, s.value_width, total.data());
      head_at(head).Store(row % s.queries, total.data());
    }
  });
}

}  // namespace

void Attend(const Context& context, const Attention& attention) {
  // A sharp softmax has denormal weights, which add next to nothing and are slow on some CPUs.
  const DenormalMode flush(true);
  const int64_t queries = attention.output.first.rows;
  int64_t attending = 0;
  for (const Range some : attention.attending) attending += some.size();
  const bool is_packed = !attention.attending.empty() || attention.keys[1].shifts != nullptr;
  const AttentionSizes sizes = {
      .heads = Product(attention.heads),
      .queries = attention.attending.empty() ? queries : CeilDiv(attending, attention.heads[0]),
      .keys = Head(attention, 0, attention.reach->OfAll(), queries).length(),
      .key_width = attention.queries.first.columns,
      .value_width = attention.output.first.columns,
      .may_split_keys = !context.deterministic() && !is_packed};
  const AttentionPlan plan = PlanAttention(context.TeamFor(sizes.Cycles()), sizes);
  if (plan.key_parts > 1) return AttendByKeys(context, attention, sizes, plan);
  const int64_t parts = plan.query_parts;
  context.Run(plan.launch, [&](const Context& context, int64_t task) {
    const Range all = attention.attending.empty()
                          ? Range{0, queries}
                          : attention.attending[ExampleOf(attention, task / parts)];
    const Range share = EvenShare(all.size(), parts, task % parts);
    const Range rows = {all.begin + share.begin, all.begin + share.end};
    if (rows.size() == 0) return;
    const int64_t first = task / parts * queries;
    const LiveKeys live = attention.reach->Of({first + rows.begin, first + rows.end});
    Head(attention, task / parts, live, rows.size()).Attend(context, rows);
  });
}

}  // namespace zentf::compute
