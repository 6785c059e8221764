// An Einsum of two operands is a batched product between transposes and reshapes.
#include "engine/compose/einsum.h"

#include <algorithm>
#include <optional>
#include <string>

#include "engine/base/refusal.h"
#include "engine/compose/rounding.h"

namespace zentf::compose {
namespace {

using namespace ir;

// One character for each axis. Those of an ellipsis are numbered from its end.
using Labels = std::string;

constexpr std::string_view kEllipsis = "...";

bool Has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

bool HasEllipsis(std::string_view text) { return text.find(kEllipsis) != std::string_view::npos; }

int NamedAxes(std::string_view text) {
  return static_cast<int>(text.size() - (HasEllipsis(text) ? kEllipsis.size() : 0));
}

int EllipsisLength(std::string_view text, Value operand) {
  const int length = operand->rank() - NamedAxes(text);
  Need(operand->shape && (HasEllipsis(text) ? length >= 0 && length < ' ' : length == 0),
       Code::kUnknownShape, "the rank of an operand is not known");
  return length;
}

Labels Expand(std::string_view text, int ellipsis_length) {
  Labels labels(text);
  if (const size_t at = labels.find(kEllipsis); at != Labels::npos) {
    labels.erase(at, kEllipsis.size());
    for (int i = 0; i < ellipsis_length; ++i) labels.insert(at, 1, static_cast<char>(i));
  }
  for (size_t i = 0; i < labels.size(); ++i)
    Need(labels.find(labels[i]) == i, Code::kAttribute, "it takes a diagonal");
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
      Need(shape.back().known, kInvolvedShape);
    }
    Need(axes.size() == labels.size(), Code::kAttribute, "it sums over an axis of one operand");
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

// The three parts of an equation.
struct Equation {
  std::string_view operands[2];
  std::string_view output;
};

Equation Parse(std::string_view text) {
  const size_t comma = text.find(',');
  const size_t arrow = text.find("->");
  Need(comma < arrow && arrow != std::string_view::npos, kMalformed);
  return {{text.substr(0, comma), text.substr(comma + 1, arrow - comma - 1)},
          text.substr(arrow + 2)};
}

}  // namespace

Value Einsum(Builder& builder, std::string_view text, std::array<Value, 2> operands,
             const Precision& precision) {
  const Equation equation = Parse(text);
  const int lengths[] = {EllipsisLength(equation.operands[0], operands[0]),
                         EllipsisLength(equation.operands[1], operands[1])};
  Tensor a = {operands[0], Expand(equation.operands[0], lengths[0])};
  Tensor b = {operands[1], Expand(equation.operands[1], lengths[1])};
  const Labels output = Expand(equation.output, std::max(lengths[0], lengths[1]));
  if (ShouldSwap(a, b, output)) std::swap(a, b);
  a.value = Widen(builder, a.value);
  b.value = WidenUnlessWeight(builder, b.value);

  std::vector<Labels> axes;
  for (const char label : output) axes.emplace_back(1, label);
  // An outer product, as of positions and frequencies, must not be rounded as a layer may be.
  if (std::ranges::is_permutation(a.labels + b.labels, output)) {
    return builder.Apply(Opcode::kMul, {a.Arrange(builder, axes), b.Arrange(builder, axes)});
  }

  // All of a's own axes but the last join the batch, across which b is broadcast.
  Labels batch, rows, columns, summed;
  for (const char label : output) {
    Need(Has(a.labels, label) || Has(b.labels, label), kMalformed);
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
  schema::MatMul matmul = {.precision = precision, .epilogue = {}};
  matmul.same_batch = !batch.empty() && std::all_of(batch.begin(), batch.end(), is_named_twice);
  const Value product = builder.Add(matmul, {a.Arrange(builder, after_batch(rows, summed)),
                                             b.Arrange(builder, after_batch(summed, columns))});

  Need(product->shape.has_value(), kInvolvedShape);
  Shape shape(product->shape->begin(), product->shape->end() - (rows.empty() ? 2 : 1));
  for (const char label : columns) shape.push_back(b.SizeOf(label));
  const Tensor result = {builder.Reshape(product, shape), batch + rows + columns};
  return result.Arrange(builder, axes);
}

namespace {

// The axes that an ellipsis stands for in a tensor, however many they turn out to be.
class Ellipsis {
 public:
  Ellipsis(Builder& builder, Value tensor, std::string_view text)
      : builder_(builder),
        tensor_(tensor),
        before_(static_cast<int>(text.find(kEllipsis))),
        after_(NamedAxes(text) - before_),
        sizes_(OutputsOf(builder.Add(schema::Layout{LayoutKind::kSplitV},
                                     {builder.Add(schema::Shape{DType::kInt64}, {tensor}),
                                      builder.Integers({before_, -1, after_}), builder.Integer(0)},
                                     3))) {}

  Value sizes() const { return sizes_[1]; }

  // The tensor with these sizes in place of the ellipsis's.
  Value Reshaped(Value sizes) const {
    const Values parts = {sizes_[0], sizes, sizes_[2], builder_.Integer(0)};
    return builder_.Apply(LayoutKind::kReshape,
                          {tensor_, builder_.Apply(LayoutKind::kConcat, parts)});
  }

  // The tensor with one axis in their place.
  Value Flattened() const { return builder_.WithRank(Reshaped(Count(true)), before_ + 1 + after_); }

  // For each place in this ellipsis, once it is broadcast against `other`, its flattened index.
  Value IndicesAgainst(const Ellipsis& other) const {
    const Value zero = builder_.Integer(0);
    const Value all =
        builder_.Apply(IntegerKind::kRange, {zero, Count(false), builder_.Integer(1)});
    return builder_.Apply(IntegerKind::kAdd,
                          {builder_.Apply(LayoutKind::kReshape, {all, sizes()}),
                           builder_.Apply(LayoutKind::kFill, {other.sizes(), zero})});
  }

  // As Flattened, but with those indices along the one axis.
  Value Gathered(Value indices) const {
    const Value flat = builder_.Apply(LayoutKind::kReshape, {indices, builder_.Integers({-1})});
    return builder_.Apply(LayoutKind::kGather, {Flattened(), flat, builder_.Integer(before_)});
  }

 private:
  Value Count(bool as_vector) const {
    return builder_.Add(schema::DynamicReduce{schema::DynamicReduce::Kind::kProduct, as_vector},
                        {sizes(), builder_.Integer(0)});
  }

  Builder& builder_;
  const Value tensor_;
  const int before_, after_;  // How many named axes there are on each side.
  const Values sizes_;        // Of the axes before it, within it and after it.
};

}  // namespace

// An operand without an ellipsis can have only one rank. An ellipsis becomes one axis for the
// product, and gets its sizes back afterwards.
Value EinsumOfAnyRanks(Builder& builder, std::string_view equation_text,
                       std::array<Value, 2> operands, const Precision& precision) {
  const Equation equation = Parse(equation_text);
  std::optional<Ellipsis> ellipses[2];
  for (const int i : {0, 1}) {
    const std::string_view text = equation.operands[i];
    if (HasEllipsis(text) && HasEllipsis(equation.output)) {
      ellipses[i].emplace(builder, operands[i], text);
    } else {
      operands[i] = builder.WithRank(operands[i], NamedAxes(text));
    }
  }
  Value sizes;
  for (const int i : {0, 1}) {
    const std::optional<Ellipsis>&own = ellipses[i], &other = ellipses[1 - i];
    if (!own) continue;
    const Value indices = other ? own->IndicesAgainst(*other) : Value();
    operands[i] = other ? own->Gathered(indices) : own->Flattened();
    sizes = other ? builder.Add(schema::Shape{DType::kInt64}, {indices}) : own->sizes();
  }
  const Value result = Einsum(builder, equation_text, operands, precision);
  return sizes ? Ellipsis(builder, result, equation.output).Reshaped(sizes) : result;
}

}  // namespace zentf::compose
