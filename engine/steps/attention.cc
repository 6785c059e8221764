#include "engine/compute/attention/attention.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/steps/copy.h"
#include "engine/steps/epilogue.h"
#include "engine/steps/present_rows.h"

namespace zentf::steps {
namespace {

Selection PartAt(const Dims& shape, std::span<const int64_t> subscript) {
  Selection all = Selection::All(shape);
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

// For a cache of 16-bit floats: room for it in float32, where only the live keys will be put.
Tensor RoomToWiden(const Context& context, const schema::Attention& schema, const Tensor& cache) {
  if (cache.dtype == DType::kFloat) return cache.Borrowed();
  Require(IsNarrowFloat(cache.dtype) && schema.MayReadNarrowCaches(), "Cannot attend to ",
          NameOf(cache.dtype));
  return Tensor::Allocate(context, DType::kFloat, cache.shape);
}

void WidenLiveKeys(const Context& context, const Tensor& cache, std::span<const int32_t> axes,
                   Range live, const Tensor& room) {
  if (cache.dtype == DType::kFloat) return;
  const int axis = axes.end()[-2];
  const int64_t width = Product(std::span(cache.shape).subspan(axis + 1));
  const Dims run = {live.size() * width};
  context.ParallelRanges(Product(std::span(cache.shape).first(axis)), static_cast<double>(run[0]),
                         [&](const Context& context, Range some) {
                           for (int64_t outer = some.begin; outer < some.end; ++outer) {
                             const int64_t first = (outer * cache.shape[axis] + live.begin) * width;
                             ConvertInto(context, cache.Borrowed().View(run, first),
                                         room.Borrowed().View(run, first));
                           }
                         });
}

// Of q x k, or infinity if a value may not be finite or if finding out would cost too much.
float ScoreBound(const Context& context, Tensors operands, int64_t depth, double products) {
  constexpr double kProductsForEachMeasured = 16;
  double unmeasured = 0;
  for (const Tensor& operand : operands)
    unmeasured += operand.magnitude() ? 0 : static_cast<double>(operand.size());
  if (unmeasured * kProductsForEachMeasured > products || depth > kDeepestBounded) return INFINITY;
  float keys = 0;
  for (size_t i = 1; i < operands.size(); i += 2) {
    keys = std::max(keys, MagnitudeOf(context, operands[i]));
    if (std::isinf(MagnitudeOf(context, operands[i + 1]))) return INFINITY;
  }
  return MagnitudeOf(context, operands[0]) * keys * static_cast<float>(depth) * kScoreRounding;
}

void Attend(const Context& context, const schema::Attention& schema, Inputs inputs,
            Outputs outputs) {
  const Inputs operands = Take(inputs, schema.operands());
  const Dims packed_queries = operands[0].shape;
  const PresentRows present(schema, operands, inputs.subspan(schema.mask_inputs()));
  Transposed q(operands[0], schema.q_axes);
  const Tensor keys = RoomToWiden(context, schema, operands[1]);
  const Tensor values = RoomToWiden(context, schema, operands[2]);
  Sequence k(keys, schema.past ? &operands[3] : nullptr, schema.k_axes, schema.k_subscript);
  Sequence v(values, schema.past ? &operands[4] : nullptr, schema.v_axes, schema.v_subscript);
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
      present.lacks_keys() ? present.ProveReach(context, masking, operands, q.matrix)
                           : compute::Reach(context, masking, present.attending(), score_bound);
  WidenLiveKeys(context, operands[1], schema.k_axes, reach.OfAll()[1], keys);
  WidenLiveKeys(context, operands[2], schema.v_axes, reach.OfAll()[1], values);
  compute::Attend(context,
                  {.heads = heads,
                   .queries = q.Grouped(repeats, false),
                   .keys = {k.past.Grouped(repeats, true), k.present.Grouped(repeats, true)},
                   .values = {v.past.Grouped(repeats, true), v.present.Grouped(repeats, true)},
                   .output = output.Grouped(repeats, false),
                   .scores = &before,
                   .weights = &after,
                   .reach = &reach,
                   .attending = present.attending(),
                   .safe = schema.safe});
}

}  // namespace

Operator Make(const schema::Attention& attention) {
  return [attention](const Context& context, Inputs inputs, Outputs outputs) {
    Attend(context, attention, inputs, outputs);
  };
}

}  // namespace zentf::steps
