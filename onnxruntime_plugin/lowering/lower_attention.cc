// The ops that hold all of attention, and rotary embeddings. They are written out here, and the
// rules fuse them again.
#include <cmath>
#include <limits>

#include "onnxruntime_plugin/lowering/layers.h"

namespace zentf::onnx {
namespace {

using enum Opcode;

constexpr float kLowest = std::numeric_limits<float>::lowest();

// [batch, positions, heads * size] -> [batch, heads, positions, size], unless it is that already.
Value IntoHeads(Op& op, Value x, int64_t heads) {
  if (x->rank() == 4) return x;
  Need(x->rank() == 3 && heads >= 1 && ConstantSize(x->dim(2)) % heads == 0, kMalformed);
  return op.g.Transpose(op.Reshape(x, {x->dim(0), x->dim(1), heads, x->dim(2).offset / heads}),
                        {0, 2, 1, 3});
}

Value JoinHeads(Op& op, Value x) {
  return op.Reshape(op.g.Transpose(x, {0, 2, 1, 3}),
                    {x->dim(0), x->dim(2), op.symbols().Multiply(x->dim(1), x->dim(3))});
}

Value AfterPast(Op& op, size_t past, Value x) {
  if (!op.Has(past)) return x;
  Need(op.In(past)->rank() == 4, kMalformed);
  return op.Floats(past)->dim(2) == 0 ? x : op.Concat({op.Floats(past), x}, 2);
}

Value ForEachQueryHead(Op& op, Value x, Value q) {
  if (Same(x->dim(1), q->dim(1))) return x;
  const int64_t own = ConstantSize(x->dim(1)), heads = ConstantSize(q->dim(1));
  Need(own >= 1 && heads % own == 0, kMalformed);
  const Value repeated =
      op.g.BroadcastTo(op.ExpandDims(x, 2), {x->dim(0), own, heads / own, x->dim(2), x->dim(3)});
  return op.g.Reshape(repeated, {x->dim(0), heads, x->dim(2), x->dim(3)});
}

Value Scores(Op& op, Value q, Value k) {
  op.NeedEnabled(Feature::kAttention);
  float scale = op.Float("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(ConstantSize(q->dim(3))));
  return op.Scaled(op.g.Add(schema::MatMul{.transpose_b = true, .epilogue = {}},
                            {q, ForEachQueryHead(op, k, q)}),
                   scale);
}

// For each query, the keys that do not come after it. The first query is at the position `past`.
Value IsNotFuture(Op& op, Value scores, const Dim& past) {
  const Value queries =
      op.Of(IntegerKind::kAdd, op.g.Range(0, scores->dim(2), DType::kInt64), past);
  return op.Of(IntegerKind::kLessEqual, op.g.Range(0, scores->dim(3), DType::kInt64),
               op.ExpandDims(queries, 1));
}

Value Mix(Op& op, Value scores, Value v, bool safe) {
  return op.g.Add(schema::MatMul(),
                  {op.g.Add(schema::Softmax{safe}, {scores}), ForEachQueryHead(op, v, scores)});
}

// From opset 24 on, a mask that is too short hides the other keys.
Value Masked(Op& op, Value scores, Value mask) {
  Need(mask->rank() >= 2 && mask->rank() <= 4, kMalformed);
  Need(mask->dtype == DType::kBool || mask->dtype == DType::kFloat, kUnhandledType);
  const Dim keys = scores->dim(3), covered = mask->dim(-1);
  if (op.node.version >= 24 && !op.AtMost(keys, covered)) {
    Shape rest = mask->shape.value();
    rest.back() = op.symbols().Subtract(keys, covered);
    Need(rest.back().known, kInvolvedShape);
    const Value hidden =
        mask->dtype == DType::kBool ? op.g.Scalar(0, DType::kBool) : op.g.Scalar(-INFINITY);
    mask = op.Concat({mask, op.g.BroadcastTo(hidden, rest)}, mask->rank() - 1);
  }
  return mask->dtype == DType::kBool ? op.Of(kSelect, mask, scores, -INFINITY)
                                     : op.Of(kAdd, scores, mask);
}

// Inputs: q, k, v, the mask, and the past keys and values.
Values Attention(Op& op) {
  op.Ignore({"qk_matmul_output_mode"});  // Of an output that we lack.
  Need(op.Int("softmax_precision", 1) == 1, Code::kAttribute,
       "it asks for another type than float32");
  Need(op.Int("left_window_size", -1) < 0 && op.Int("right_window_size", -1) < 0, Code::kAttribute,
       "it has a window");
  const Value q = IntoHeads(op, op.Floats(0), op.Int("q_num_heads", 0));
  const Value k = AfterPast(op, 4, IntoHeads(op, op.Floats(1), op.Int("kv_num_heads", 0)));
  const Value v = AfterPast(op, 5, IntoHeads(op, op.Floats(2), op.Int("kv_num_heads", 0)));
  Value scores = Scores(op, q, k);
  if (const float cap = op.Float("softcap", 0); cap > 0)
    scores = op.Scaled(op.Of(kTanh, op.Of(kDiv, scores, cap)), cap);
  if (op.Has(3)) scores = Masked(op, scores, op.Numbers(3));
  if (op.Flag("is_causal"))
    scores = op.Of(kSelect, IsNotFuture(op, scores, op.Has(4) ? op.In(4)->dim(2) : 0), scores,
                   -INFINITY);
  const Value y = Mix(op, scores, v, true);
  return {op.In(0)->rank() == 3 ? JoinHeads(op, y) : y, k, v};
}

// Microsoft's ops have a mask of padding and a bias at those inputs. The mask has the length of
// each text, or a number for each key that is 0 for padding.
Value MaskedAttention(Op& op, Value q, Value k, Value v, size_t padding, size_t bias,
                      const Dim& past) {
  Value scores = Scores(op, q, k);
  const float hidden = op.Float("mask_filter_value", -10000);
  if (op.Has(padding)) {
    const Value mask = op.Indices(padding);
    Need(mask->rank() >= 1 && mask->rank() <= 3, Code::kAttribute, "we lack its kind of mask");
    Shape expected = {q->dim(0), q->dim(2), k->dim(2)};
    if (mask->rank() < 3) expected.erase(expected.begin() + 1, expected.end() + 1 - mask->rank());
    // A longer vector would have the starts of the texts too.
    Need(mask->rank() > 1 || Same(mask->dim(0), q->dim(0)), Code::kAttribute,
         "we lack its kind of mask");
    const Value checked = op.g.BroadcastTo(mask, expected);
    Value is_word = mask->rank() == 1
                        ? op.Of(IntegerKind::kLess, op.g.Range(0, k->dim(2), mask->dtype),
                                op.ExpandDims(checked, 1))
                        : op.Of(IntegerKind::kGreater, checked, 0);
    while (is_word->rank() < 4) is_word = op.ExpandDims(is_word, 1);
    scores = op.Of(kAdd, scores, op.Of(kSelect, is_word, 0.0F, hidden));
  }
  if (op.Flag("unidirectional"))
    scores = op.Of(kSelect, IsNotFuture(op, scores, past), scores, kLowest);
  return JoinHeads(op, Mix(op, op.PlusInput(scores, bias), v, false));
}

// Inputs: x, the weights of all three projections side by side, and their biases.
Values AttentionWithProjections(Op& op) {
  Need(!op.Flag("do_rotary") && !op.Flag("past_present_share_buffer"), Code::kAttribute,
       "it is rotary or shares its cache");
  const Value x = op.Floats(0), weights = op.Packable(1);
  Need(x->rank() == 3 && weights->rank() == 2, kMalformed);
  const int64_t columns = ConstantSize(weights->dim(1));
  const std::vector<int64_t> widths =
      op.Ints("qkv_hidden_sizes", std::vector<int64_t>(3, columns / 3));
  Need(widths.size() == 3 && std::ranges::min(widths) > 0 && std::ranges::max(widths) < columns &&
           widths[0] + widths[1] + widths[2] == columns,
       kMalformed);
  Values heads;
  for (int64_t first = 0; const int64_t width : widths) {
    Value projected = Multiply(op, x, op.Slice(weights, 1, first, width));
    if (op.Has(2)) projected = op.Of(kAdd, projected, op.Slice(op.Floats(2), 0, first, width));
    heads.push_back(IntoHeads(op, projected, op.Int("num_heads", 0)));
    first += width;
  }
  return {MaskedAttention(op, heads[0], heads[1], heads[2], 3, 5, 0)};
}

// Inputs: q, k, v, their biases end to end, the two masks, and the past keys and values.
Values MultiHeadAttention(Op& op) {
  Values heads;
  for (int64_t first = 0; heads.size() < 3;) {
    Value x = op.Floats(heads.size());
    Need(x->rank() == 3 || (x->rank() == 4 && !heads.empty()), Code::kAttribute,
         "its inputs are packed");
    if (op.Has(3) && x->rank() == 3) {
      x = op.Of(kAdd, x, op.Slice(op.Floats(3), 0, first, x->dim(2)));
      first += ConstantSize(x->dim(2));
    }
    heads.push_back(IntoHeads(op, x, op.Int("num_heads", 0)));
  }
  Need(!op.Flag("unidirectional") || Same(heads[0]->dim(2), heads[1]->dim(2)) ||
           op.In(1)->rank() == 3,
       Code::kAttribute, "it is causal over another text");
  const Value k = AfterPast(op, 6, heads[1]), v = AfterPast(op, 7, heads[2]);
  return {MaskedAttention(op, heads[0], k, v, 4, 5, op.Has(6) ? op.In(6)->dim(2) : 0), k, v};
}

// The tables are [batch, positions, half of the features that are rotated].
Value Rotate(Op& op, Value x, Value cosines, Value sines) {
  Need(cosines->rank() == 3 && sines->rank() == 3 && (x->rank() == 3 || x->rank() == 4),
       kMalformed);
  const int64_t half = ConstantSize(cosines->dim(2)), declared = op.Int("rotary_embedding_dim", 0);
  Need(half >= 1, kMalformed);
  int64_t heads = op.Int("num_heads", 0);
  const Shape shape = *x->shape;
  if (x->rank() == 3) {
    if (heads == 0) heads = ConstantSize(x->dim(2)) / (2 * half);
    Need(heads >= 1, kMalformed);
    x = op.Reshape(x, {x->dim(0), x->dim(1), heads, ConstantSize(x->dim(2)) / heads});
  }
  const int64_t size = ConstantSize(x->dim(3));
  Need(2 * half == (declared > 0 ? declared : size) && 2 * half <= size, Code::kAttribute,
       "its tables are wider than it needs");
  const Value front = op.Slice(x, 3, 0, 2 * half);
  const bool interleaved = op.Flag("interleaved");
  const auto join = [&](Value first, Value second) {
    if (!interleaved) return op.Concat({first, second}, 3);
    return op.Reshape(op.g.Add(schema::Pack{4}, {first, second}),
                      {first->dim(0), first->dim(1), first->dim(2), 2 * half});
  };
  const auto part = [&](int64_t which) {
    if (!interleaved) return op.Slice(front, 3, which * half, half);
    return op.Item(op.Reshape(front, {x->dim(0), x->dim(1), x->dim(2), half, 2}), 4, which);
  };
  const auto twice = [&](Value table) {
    const Value for_all_heads = op.ExpandDims(table, shape.size() == 3 ? 2 : 1);
    return join(for_all_heads, for_all_heads);
  };
  Value y = op.Of(kAdd, op.Of(kMul, front, twice(cosines)),
                  op.Of(kMul, join(op.Of(kNeg, part(1)), part(0)), twice(sines)));
  if (2 * half < size) y = op.Concat({y, op.Slice(x, 3, 2 * half, size - 2 * half)}, 3);
  return shape.size() == 3 ? op.Reshape(y, shape) : y;
}

Value RowsAt(Op& op, size_t table, Value positions) {
  return compose::Widen(op.g, positions ? op.Gather(op.In(table), positions, 0) : op.In(table));
}

// Inputs: x, the two tables, and the positions.
Values RotaryEmbedding(Op& op) {
  const Value positions = op.Has(3) ? op.Indices(3) : Value();
  return {Rotate(op, op.Floats(0), RowsAt(op, 1, positions), RowsAt(op, 2, positions))};
}

// Inputs: x, the positions, and the two tables. A lone position is that of the first.
Values RotaryEmbeddingFromOffset(Op& op) {
  Need(op.Float("scale", 1) == 1 && !op.Flag("is_packed_batching"), Code::kAttribute,
       "it is scaled or packed");
  const Value x = op.Floats(0);
  Value positions = op.Indices(1);
  if (positions->rank() < 2) {
    const Value counted = op.g.Range(0, x->dim(x->rank() == 3 ? 1 : 2), positions->dtype);
    positions = op.ExpandDims(op.Of(IntegerKind::kAdd, counted, op.Reshape(positions, {})), 0);
  }
  return {Rotate(op, x, RowsAt(op, 2, positions), RowsAt(op, 3, positions))};
}

constexpr TableRow kAttentionOps[] = {
    {"Attention", Attention},
    {"RotaryEmbedding", RotaryEmbedding},
    {"com.microsoft.Attention", AttentionWithProjections},
    {"com.microsoft.MultiHeadAttention", MultiHeadAttention},
    {"com.microsoft.RotaryEmbedding", RotaryEmbeddingFromOffset},
};

}  // namespace

Table AttentionOps() { return kAttentionOps; }

}  // namespace zentf::onnx
