// An Einsum of two operands is a batched product between transposes and reshapes.
#include <algorithm>
#include <string>

#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace ir;

// One character for each axis. Those of an ellipsis are numbered from its end.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";

bool Has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

int EllipsisLength(std::string_view text, Value operand) {
  const bool has_ellipsis = text.find(kEllipsis) != std::string_view::npos;
  const auto length = operand->rank() - std::ssize(text) + (has_ellipsis ? 3 : 0);
  Need(operand->shape && (has_ellipsis ? length >= 0 && length < ' ' : length == 0),
       "the rank of an operand is not known");
  return static_cast<int>(length);
}

Labels Expand(std::string_view text, int ellipsis_length) {
  Labels labels(text);
  if (const size_t at = labels.find(kEllipsis); at != Labels::npos) {
    labels.erase(at, kEllipsis.size());
    for (int i = 0; i < ellipsis_length; ++i) labels.insert(at, 1, static_cast<char>(i));
  }
  for (size_t i = 0; i < labels.size(); ++i)
    Need(labels.find(labels[i]) == i, "it takes a diagonal");
  return labels;
}

struct Tensor {
  Value value;
  Labels labels;

  Dim SizeOf(char label) const {
    return Has(labels, label) ? value->dim(static_cast<int64_t>(labels.find(label))) : 1;
  }

  // Gives one axis for each group of labels. Labels that it lacks count as axes of size 1.
  Value Arrange(Builder& builder, const std::vector<Labels>& groups) const {
    Axes axes;
    Shape shape;
    for (const Labels& group : groups) {
      shape.emplace_back(1);
      for (const char label : group) {
        if (Has(labels, label)) axes.push_back(static_cast<int32_t>(labels.find(label)));
        shape.back() = builder.symbols().Multiply(shape.back(), SizeOf(label));
      }
      Need(shape.back().known, "its shape is too involved");
    }
    Need(axes.size() == labels.size(), "it sums over an axis of one operand");
    return builder.Reshape(builder.Transpose(value, axes), shape);
  }
};

// Weights go on the right, where they are packed. Otherwise the output's last axis does.
bool ShouldSwap(const Tensor& a, const Tensor& b, const Labels& output) {
  if (IsFixed(a.value) != IsFixed(b.value)) return IsFixed(a.value);
  const auto last = std::find_if(output.rbegin(), output.rend(), [&](char label) {
    return Has(a.labels, label) != Has(b.labels, label);
  });
  return last != output.rend() && Has(a.labels, *last);
}

// A transposition between a softmax and its product would keep attention from being fused.
bool FollowsSoftmax(Value value, int depth = 3) {
  const auto follows = [&](Value input) { return FollowsSoftmax(input, depth - 1); };
  const Values& inputs = value.node->inputs;
  return As<schema::Softmax>(value) ||
         (depth > 0 && OpcodeOf(*value.node) && std::any_of(inputs.begin(), inputs.end(), follows));
}

}  // namespace

Values LowerEinsum(Call& call) {
  Builder& builder = call.builder;
  const std::string_view equation = call.node.String("equation");
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->");
  Need(comma < arrow && arrow != std::string_view::npos, "it is malformed");
  const std::string_view texts[] = {equation.substr(0, comma),
                                    equation.substr(comma + 1, arrow - comma - 1)};
  const int lengths[] = {EllipsisLength(texts[0], call.inputs[0]),
                         EllipsisLength(texts[1], call.inputs[1])};
  Tensor a = {call.inputs[0], Expand(texts[0], lengths[0])};
  Tensor b = {call.inputs[1], Expand(texts[1], lengths[1])};
  const Labels output = Expand(equation.substr(arrow + 2), std::max(lengths[0], lengths[1]));
  const bool swapped = ShouldSwap(a, b, output);
  if (swapped) std::swap(a, b);
  a.value = call.Float(swapped);
  b.value = call.FloatOrWeight(!swapped);

  std::vector<Labels> axes;
  for (const char label : output) axes.emplace_back(1, label);
  // An outer product, as of positions and frequencies, must not be rounded as a layer may be.
  if (std::ranges::is_permutation(a.labels + b.labels, output)) {
    return {builder.Apply(Opcode::kMul, {a.Arrange(builder, axes), b.Arrange(builder, axes)})};
  }

  // All of a's own axes but the last join the batch, across which b is broadcast.
  Labels batch, rows, columns, summed;
  for (const char label : output) {
    Need(Has(a.labels, label) || Has(b.labels, label), "it is malformed");
    if (!Has(a.labels, label)) columns += label;
  }
  for (const char label : FollowsSoftmax(a.value) ? a.labels : output) {
    if (!Has(a.labels, label) || !Has(output, label)) continue;
    batch += label;
    if (!Has(b.labels, label)) rows = label;
  }
  if (!rows.empty()) batch.erase(batch.find(rows), 1);
  for (const char label : a.labels) {
    if (Has(b.labels, label) && !Has(output, label)) summed += label;
  }
  const auto after_batch = [&](const Labels& first, const Labels& second) {
    std::vector<Labels> groups;
    for (const char label : batch) groups.emplace_back(1, label);
    groups.insert(groups.end(), {first, second});
    return groups;
  };
  const auto is_named_twice = [&](char label) { return label > ' ' && Has(b.labels, label); };
  schema::MatMul matmul = ProductFor(call);
  matmul.same_batch = !batch.empty() && std::all_of(batch.begin(), batch.end(), is_named_twice);
  const Value product = builder.Add(matmul, {a.Arrange(builder, after_batch(rows, summed)),
                                             b.Arrange(builder, after_batch(summed, columns))});

  Need(product->shape.has_value(), "its shape is too involved");
  Shape shape(product->shape->begin(), product->shape->end() - (rows.empty() ? 2 : 1));
  for (const char label : columns) shape.push_back(b.SizeOf(label));
  const Tensor result = {builder.Reshape(product, shape), batch + rows + columns};
  return {result.Arrange(builder, axes)};
}

}  // namespace zentf::lowering
