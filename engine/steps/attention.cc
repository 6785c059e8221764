#include "engine/compute/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "engine/base/error.h"
#include "engine/compute/reductions/reduce.h"
#include "engine/steps/copy.h"
#include "engine/steps/epilogue.h"
#include "engine/steps/kept_rows.h"

namespace zentf::steps {
namespace {

Selection PartAt(const Dims& shape, std::span<const int64_t> subscript) {
  const Selection all = Selection::All(shape);
  if (subscript.empty()) return all;
  Require(subscript.size() == shape.size(), "The cache of shape ", shape, " has another rank");
  Selection part;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (subscript[axis] == schema::Attention::kWholeAxis) {
      part.shape.push_back(shape[axis]);
      part.strides.push_back(all.strides[axis]);
      continue;
    }
    Require(subscript[axis] >= 0 && subscript[axis] < shape[axis], "The cache of shape ", shape,
            " has no index ", subscript[axis]);
    part.offset += subscript[axis] * all.strides[axis];
  }
  return part;
}

// A tensor, or its part at a subscript, seen as [heads..., rows, columns].
struct Transposed {
  Transposed(const Tensor& tensor, const std::vector<int32_t>& axes,
             std::span<const int64_t> subscript = {}) {
    const auto [shape, all, offset] = PartAt(tensor.shape, subscript);
    Require(shape.size() == axes.size() && axes.size() >= 2, "Expected an operand of rank ",
            axes.size(), ", but it has shape ", shape);
    for (const int32_t axis : std::span(axes).first(axes.size() - 2)) {
      heads.push_back(shape[axis]);
      strides.push_back(shape[axis] == 1 ? 0 : all[axis]);
    }
    const int32_t row = axes[axes.size() - 2];
    matrix = {tensor.as<float>() + offset, shape[row], shape[axes.back()], all[row],
              all[axes.back()]};
  }

  // Lets a packed tensor be read by its examples and positions.
  void Unpack(const KeptRows* rows) {
    if (rows == nullptr) return;
    heads[0] = rows->examples();
    matrix.rows = rows->positions;
    // One example may serve many, and then needs only one shift.
    if (rows->examples() > 1) {
      shifts = rows->shifts.data();
    } else {
      matrix.data = matrix.floats() + rows->shifts[0] * matrix.row_stride;
    }
  }

  // The last axis of the heads is cut in two: groups, and the heads that share a key in each.
  compute::Heads Grouped(int64_t repeats, bool shared) const {
    compute::Heads result = {matrix, strides, shifts};
    if (repeats == 1) return result;
    result.strides.push_back(shared ? 0 : strides.back());
    result.strides[strides.size() - 1] *= shared ? 1 : repeats;
    return result;
  }

  Dims heads;
  Dims strides;
  compute::Matrix matrix;
  const int64_t* shifts = nullptr;
};

Dims Repeated(Dims heads, int64_t repeats) {
  if (repeats != 1) heads.back() *= repeats;
  return heads;
}

// The keys or the values, after those of the past.
struct Sequence {
  Sequence(const Tensor& tensor, const Tensor* earlier, const std::vector<int32_t>& axes,
           std::span<const int64_t> subscript)
      : present(tensor, axes, subscript),
        past(earlier != nullptr ? Transposed(*earlier, axes) : present) {
    if (earlier == nullptr) past.matrix.rows = 0;
    Require(past.heads == present.heads && past.matrix.columns == present.matrix.columns,
            "Cannot concatenate the shapes ", (earlier != nullptr ? *earlier : tensor).shape,
            " and ", tensor.shape);
  }

  int64_t length() const { return past.matrix.rows + present.matrix.rows; }

  Transposed present;
  Transposed past;
};

constexpr float kRounding = 1.0625F;  // Enough for a sum of a million terms.

// Of q x k, or infinity if a value may not be finite or if finding out would cost too much.
float ScoreBound(const Context& context, Tensors operands, int64_t depth, double products) {
  constexpr double kProductsForEachMeasured = 16;
  double unmeasured = 0;
  for (const Tensor& operand : operands)
    unmeasured += operand.magnitude() ? 0 : static_cast<double>(operand.size());
  if (unmeasured * kProductsForEachMeasured > products || depth > 1 << 20) return INFINITY;
  float keys = 0;
  for (size_t i = 1; i < operands.size(); i += 2) {
    keys = std::max(keys, MagnitudeOf(context, operands[i]));
    if (std::isinf(MagnitudeOf(context, operands[i + 1]))) return INFINITY;
  }
  return MagnitudeOf(context, operands[0]) * keys * static_cast<float>(depth) * kRounding;
}

// The rows that an attention's operands have, if some are left out; see schema/padding.h.
class PresentRows {
 public:
  // Packed operands that have all their rows become ordinary ones.
  PresentRows(const schema::Attention& schema, Inputs operands, Inputs inputs) {
    if (schema.packs_queries) queries_ = Adopt(Take(inputs, 1)[0], operands.first(1));
    if (schema.keys == schema::Attention::Keys::kAll) return;
    if (schema.keys == schema::Attention::Keys::kPacked) {
      keys_ = Adopt(inputs[0], operands.subspan(1));
      if (keys_) key_runs_ = keys_->runs;
    } else if (const int64_t count = IntegerOf(inputs[0], "The number of keys");
               operands[1].rank() > 1 && count < operands[1].shape[1]) {
      key_runs_ = {{0, count}};
    }
    if (!lacks_keys()) return;
    for (const Tensor& bound : inputs.subspan(1)) RequireModest(bound);
    key_bound_ = *inputs[1].as<float>();
  }

  const KeptRows* queries() const { return queries_ ? &*queries_ : nullptr; }
  const KeptRows* keys() const { return keys_ ? &*keys_ : nullptr; }
  bool lacks_keys() const { return !key_runs_.empty(); }
  float key_bound() const { return key_bound_; }
  std::span<const Range> attending() const {
    return queries_ ? queries_->runs : std::span<const Range>();
  }

  // Whether no query reaches a key that is missing.
  bool Suffice(const compute::Reach& reach, const Dims& scores) const {
    const int64_t positions = scores.end()[-2];
    const int64_t heads = Product(std::span(scores).first(scores.size() - 2));
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t example = head / (heads / scores[0]);
      const Range some = queries_ ? queries_->runs[example] : Range{0, positions};
      if (some.size() == 0) continue;
      const Range live = reach.Of({head * positions + some.begin, head * positions + some.end})[1];
      const Range present = key_runs_[example % key_runs_.size()];
      if (live.begin < present.begin || live.end > present.end) return false;
    }
    return true;
  }

 private:
  static std::optional<KeptRows> Adopt(const Tensor& kept, Inputs packed) {
    KeptRows rows(kept);
    for (Tensor& operand : packed) {
      const Dims shape = rows.Unpacked(operand.shape);
      if (rows.is_all()) operand = std::move(operand).Reshaped(shape);
    }
    return rows.is_all() ? std::nullopt : std::optional(std::move(rows));
  }

  std::optional<KeptRows> queries_;
  std::optional<KeptRows> keys_;
  std::vector<Range> key_runs_;  // For each example, or one for all. None if no key is missing.
  float key_bound_ = 0;
};

// Proves that the missing keys have no weight. Their bound comes from the model's weights, and is
// loose. If a mask is only -10000, it takes the queries' true lengths to make up for that.
compute::Reach ReachOfPresentKeys(const Context& context, const compute::Masking& masking,
                                  const PresentRows& present, Tensors operands,
                                  const compute::Matrix& queries) {
  const int64_t depth = queries.columns;
  const float keys = MagnitudeOf(context, operands[1]);
  const auto attempt = [&](float query_sum) -> std::optional<compute::Reach> {
    const float factor = query_sum * kRounding;
    compute::Reach reach(context, masking, present.attending(),
                         {factor * keys, factor * std::max(keys, present.key_bound())});
    if (!present.Suffice(reach, *masking.score_inputs[0].shape)) return std::nullopt;
    return reach;
  };
  const Tensor& q = operands[0];
  if (std::isinf(MagnitudeOf(context, operands[2])) || depth > 1 << 20) throw Unproven();
  auto reach = attempt(MagnitudeOf(context, q) * static_cast<float>(depth));
  if (!reach && queries.column_stride == 1 && depth > 0) {
    reach = attempt(compute::LongestRow(context, q.as<float>(), q.size() / depth, depth) *
                    std::sqrt(static_cast<float>(depth)));
  }
  if (!reach) throw Unproven();
  return *std::move(reach);
}

void Attend(const Context& context, const schema::Attention& schema, Inputs inputs,
            Outputs outputs) {
  const Inputs operands = Take(inputs, schema.operands());
  const Dims packed_queries = operands[0].shape;
  const PresentRows present(schema, operands, inputs.subspan(schema.mask_inputs()));
  Transposed q(operands[0], schema.q_axes);
  Sequence k(operands[1], schema.past ? &operands[3] : nullptr, schema.k_axes, schema.k_subscript);
  Sequence v(operands[2], schema.past ? &operands[4] : nullptr, schema.v_axes, schema.v_subscript);
  q.Unpack(present.queries());
  k.present.Unpack(present.keys());
  v.present.Unpack(present.keys());
  Require(q.matrix.columns == k.present.matrix.columns && k.length() == v.length() &&
              k.past.matrix.rows == v.past.matrix.rows,
          "The query ", operands[0].shape, ", key ", operands[1].shape, " and value ",
          operands[2].shape, " do not fit together");

  const int64_t repeats = schema.kv_repeats;
  Dims scores = Broadcast(Broadcast(q.heads, Repeated(k.present.heads, repeats)),
                          Repeated(v.present.heads, repeats));
  scores.push_back(q.matrix.rows);
  scores.push_back(k.length());
  const auto score_inputs = ViewsOf(context, &scores, Take(inputs, EpilogueInputs(schema.scores)));
  const auto weight_inputs =
      ViewsOf(context, &scores, Take(inputs, EpilogueInputs(schema.weights)));
  scores = compute::ShapeOf(schema.scores, score_inputs);
  scores = compute::ShapeOf(schema.weights, weight_inputs);
  const int64_t queries = scores[scores.size() - 2];
  Require(scores.size() == schema.q_axes.size() && scores.back() == k.length() &&
              (!schema.packs_queries || (scores[0] == q.heads[0] && queries == q.matrix.rows)),
          "A mask of shape ", scores, " does not fit the query ", operands[0].shape,
          " and the key ", operands[1].shape);
  if (q.matrix.rows != queries)
    q.matrix = {q.matrix.data, queries, q.matrix.columns, 0, q.matrix.column_stride};

  Dims shape;
  std::vector<int32_t> output_axes(scores.size());
  for (const int32_t axis : schema.output_axes) {
    output_axes[axis] = static_cast<int32_t>(shape.size());
    shape.push_back(axis + 1 == std::ssize(scores) ? v.present.matrix.columns : scores[axis]);
  }
  Dims stored = shape;
  if (schema.packs_queries) std::copy_n(packed_queries.begin(), 2, stored.begin());
  outputs[0] = Tensor::Allocate(context, DType::kFloat, stored);
  if (outputs[0].size() == 0) return;
  Transposed output(outputs[0].View(present.queries() != nullptr ? stored : shape), output_axes);
  output.Unpack(present.queries());

  Dims heads(scores.begin(), scores.end() - 2);
  if (repeats != 1) {
    heads.back() /= repeats;
    heads.push_back(repeats);
  }
  const compute::Epilogue before(schema.scores, score_inputs);
  const compute::Epilogue after(schema.weights, weight_inputs);
  const compute::Masking masking = {schema.scores, score_inputs, schema.weights, weight_inputs,
                                    k.past.matrix.rows};
  const auto score_bound = [&] {
    const auto width = static_cast<double>(q.matrix.columns + v.present.matrix.columns);
    const int64_t rows = outputs[0].size() / shape[output_axes.back()];
    return ScoreBound(context, operands, q.matrix.columns,
                      static_cast<double>(rows * k.length()) * width);
  };
  const compute::Reach reach =
      present.lacks_keys() ? ReachOfPresentKeys(context, masking, present, operands, q.matrix)
                           : compute::Reach(context, masking, present.attending(), score_bound);
  compute::Attend(context,
                  {.heads = heads,
                   .queries = q.Grouped(repeats, false),
                   .keys = {k.past.Grouped(repeats, true), k.present.Grouped(repeats, true)},
                   .values = {v.past.Grouped(repeats, true), v.present.Grouped(repeats, true)},
                   .output = output.Grouped(repeats, false),
                   .scores = &before,
                   .weights = &after,
                   .reach = &reach,
                   .attending = present.attending()});
}

}  // namespace

Operator Make(const schema::Attention& attention) {
  return [attention](const Context& context, Inputs inputs, Outputs outputs) {
    Attend(context, attention, inputs, outputs);
  };
}

}  // namespace zentf::steps
