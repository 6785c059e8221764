// Layer, RMS, group and instance norm, found from the root of the variance.
#include <algorithm>
#include <set>

#include "engine/ir/pattern.h"
#include "engine/rules/formulas.h"
#include "engine/rules/rules.h"

namespace zentf::rules {
namespace {

using namespace ir;
using namespace ir::pattern;
using enum Opcode;

// How far a factor or a term is followed. Grappler regroups products and sums a little.
constexpr int kMaxRegrouping = 6;

// A sum or a mean that keeps its axes: some `last` ones, and perhaps all the `positions`, which lie
// between the examples and the channels or their groups.
struct Reduction {
  Value source;
  int last = 0;
  int positions = 0;

  bool IsOf(Value value, const Reduction& like) const {
    return source == value && last == like.last && positions == like.positions;
  }
};

// Its source is null if `value` is none.
Reduction ReductionOf(Value value, schema::Reduce::Kind kind) {
  const auto step = [&](Value each) {
    const auto* reduce = As<schema::Reduce>(each);
    return reduce && reduce->kind == kind && reduce->keep_dims ? reduce : nullptr;
  };
  Reduction found;
  if (const auto* reduce = step(value); reduce && reduce->first_axis == -reduce->axes) {
    value = value.node->inputs[0];
    found = {value, reduce->axes};
  }
  const auto* reduce = step(value);
  if (reduce && found.last <= 1 && reduce->first_axis == 1 - value->rank() &&
      reduce->axes == value->rank() - 2 - found.last)
    found = {value.node->inputs[0], found.last, reduce->axes};
  return found;
}

// tf-keras weighs each value by a mask, which is all ones unless one is given.
Reduction MeanOf(Value value) {
  using enum schema::Reduce::Kind;
  const Values* quotient = MatchDivNoNan(value);
  if (!quotient) return ReductionOf(value, kMean);
  const Reduction sum = ReductionOf((*quotient)[0], kSum),
                  count = ReductionOf((*quotient)[1], kSum);
  const bool counts = sum.source && count.source && count.IsOf(count.source, sum) &&
                      UniformValueOf(count.source) == 1 && SameShape(count.source, sum.source);
  return counts ? sum : Reduction();
}

struct Statistics {
  Reduction over;
  float epsilon;
  Value x;
  Value mean;  // Null for RMS norm.

  bool IsNumerator(Value value) const {
    const Values* difference = Match(value, kSub);
    return mean ? difference && *difference == Values{x, mean} : value == x;
  }

  // With the groups and their channels as one axis.
  Shape Ungrouped(Builder& builder) const {
    Shape shape(x->shape->begin(), x->shape->end() - over.last);
    shape.back() = builder.symbols().Product(std::span(*x->shape).last(1 + over.last));
    return shape;
  }

  bool CanRun(Builder& builder) const {
    if (x->dtype != DType::kFloat) return false;
    return over.positions == 0 ||
           (mean && Ungrouped(builder).back().known &&
            (over.last == 0 || (x->dim(-2).is_constant() && x->dim(-2) != 0)));
  }

  Value Normalised(Builder& builder, const Values& factors) const {
    Value value;
    if (over.positions == 0) {
      value = builder.Add(
          schema::Norm{static_cast<bool>(mean), false, -over.last, over.last, epsilon, {}}, {x});
    } else {
      const int64_t groups = over.last == 1 ? x->dim(-2).offset : schema::GroupNorm::kEachChannel;
      value = builder.Add(schema::GroupNorm{groups, epsilon, {}},
                          {builder.Reshape(x, Ungrouped(builder))});
      value = builder.Reshape(value, *x->shape);
    }
    for (const Value factor : factors) value = builder.Apply(kMul, {value, factor});
    return value;
  }
};

// From TensorFlow 2.22, moments gives max(mean(d^2) - mean(d)^2, 0) for d = x - mean(x). The second
// mean is only rounding error. Returns the first, or `variance` if it is not of that form.
Value WithoutCorrection(Value variance) {
  Value squares, error, deviation, x, mean;
  if (!Matches(variance,
               Op(kMax, Op(kSub, Capture(squares), Op(kSquare, Capture(error))), Scalar(0))))
    return variance;
  const Reduction over = MeanOf(squares);
  const bool fits =
      Matches(over.source, Op(kSquare, Capture(deviation, Op(kSub, Capture(x), Capture(mean))))) &&
      MeanOf(error).IsOf(deviation, over) && MeanOf(mean).IsOf(x, over);
  return fits ? squares : variance;
}

// Matches mean((x - mean(x))^2) + epsilon, and mean(x^2) + epsilon.
std::optional<Statistics> MatchVariance(Value value) {
  Value variance, x, mean;
  float epsilon = 0;
  if (!Matches(value, Op(kAdd, AnyScalar(epsilon), Capture(variance)))) return std::nullopt;
  const Reduction over = MeanOf(WithoutCorrection(variance));
  const auto its_mean =
      Capture(mean, Where([&](Value each) { return MeanOf(each).IsOf(x, over); }));
  const auto from_x = [&](Value each) { return MeanOf(mean).IsOf(each, over); };
  const auto deviation =
      Either(Op(kSub, Capture(x), its_mean), Op(kSub, Capture(mean), Capture(x, Where(from_x))));
  if (Matches(over.source,
              Either(Op(kSquare, deviation), Op(kSquaredDifference, Capture(x), its_mean))))
    return Statistics{over, epsilon, x, mean};
  if (Matches(over.source, Op(kSquare, Capture(x)))) return Statistics{over, epsilon, x, {}};
  return std::nullopt;
}

// The additions and subtractions that `value` alone flows through, in order.
std::vector<Node*> SumsAfter(Value value) {
  std::vector<Node*> sums;
  for (Node* next = SoleUser(value); next && (Is(*next, kAdd) || Is(*next, kSub));) {
    sums.push_back(next);
    next = sums.size() < kMaxRegrouping ? SoleUser(next->output()) : nullptr;
  }
  return sums;
}

using Terms = std::vector<std::pair<Value, bool>>;  // With whether each is subtracted.

void CollectTerms(Value value, bool negated, const std::set<Node*>& sums, Terms& terms) {
  if (!sums.contains(value.node)) return terms.emplace_back(value, negated), void();
  CollectTerms(value.node->inputs[0], negated, sums, terms);
  CollectTerms(value.node->inputs[1], negated != Is(*value.node, kSub), sums, terms);
}

// x * scale + (beta - mean * scale) -> Norm(x) * factors + beta, however the sum is grouped
bool FuseDistributed(Builder& builder, const Statistics& found, Value scale,
                     const Values& factors) {
  Value scaled_x, scaled_mean;
  bool subtracted = true;  // Keras 3 negates the mean instead.
  for (Node* user : scale->users) {
    const Value other = Is(*user, kMul) ? OtherInput(*user, scale) : Value();
    const Values* negated = Match(other, kNeg);
    if (other == found.x) scaled_x = user->output();
    if ((negated ? (*negated)[0] : other) == found.mean) {
      scaled_mean = user->output();
      subtracted = !negated;
    }
  }
  if (!scaled_x || !scaled_mean) return false;
  const std::vector<Node*> left = SumsAfter(scaled_x);
  const std::vector<Node*> right = SumsAfter(scaled_mean);
  const auto meeting = std::find_first_of(left.begin(), left.end(), right.begin(), right.end());
  if (meeting == left.end()) return false;
  std::set<Node*> sums(left.begin(), meeting + 1);
  sums.insert(right.begin(), std::find(right.begin(), right.end(), *meeting));
  Terms terms;
  CollectTerms((*meeting)->output(), false, sums, terms);
  if (std::erase(terms, std::pair(scaled_x, false)) != 1 ||
      std::erase(terms, std::pair(scaled_mean, subtracted)) != 1) {
    return false;
  }
  Value result = found.Normalised(builder, factors);
  for (const auto& [term, negated] : terms)
    result = builder.Apply(negated ? kSub : kAdd, {result, term});
  builder.Replace((*meeting)->output(), result);
  return true;
}

// (x - mean) * scale -> Norm(x) * factors, where gamma may also have been applied to x - mean
bool FuseProduct(Builder& builder, const Statistics& found, Node& product, Value numerator,
                 Values factors) {
  const auto centred = Where([&](Value each) { return found.IsNumerator(each); });
  if (!Matches(numerator, centred)) {
    Value gamma;
    if (!Matches(numerator, Op(kMul, centred, Capture(gamma)))) return false;
    factors.push_back(gamma);
  }
  builder.Replace(product.output(), found.Normalised(builder, factors));
  return true;
}

}  // namespace

Value FuseNorm(Builder& builder, Node& node) {
  if (!Is(node, kRsqrt) && !Is(node, kSqrt)) return {};
  const std::optional<Statistics> found = MatchVariance(node.inputs[0]);
  if (!found || !found->CanRun(builder)) return {};
  Value scale = node.output();
  if (Is(node, kSqrt)) {
    Node* quotient = SoleUser(scale);
    if (quotient && Is(*quotient, kDiv) && quotient->inputs[1] == scale) {
      FuseProduct(builder, *found, *quotient, quotient->inputs[0], {});
    }
    return {};
  }
  for (Values factors; factors.size() < kMaxRegrouping;) {
    if (found->mean && FuseDistributed(builder, *found, scale, factors)) break;
    Node* product = SoleUser(scale);
    if (!product || !Is(*product, kMul)) break;
    const Value other = OtherInput(*product, scale);
    if (FuseProduct(builder, *found, *product, other, factors)) break;
    factors.push_back(other);
    scale = product->output();
  }
  return {};
}

// Norm(a + b) -> Norm(a, b), where no epilogue has taken the addition
Value FuseResidual(Builder& builder, Node& node) {
  const auto* norm = As<schema::Norm>(node);
  const Values* sum = norm ? Match(node.inputs[0], kAdd) : nullptr;
  const auto is_whole = [&](Value term) {
    return term->dtype == DType::kFloat && !IsSmaller(term, node.inputs[0]);
  };
  if (!sum || !SoleUser(node.inputs[0]) || node.inputs[0].node->scope != node.scope ||
      !std::all_of(sum->begin(), sum->end(), is_whole)) {
    return {};
  }
  schema::Norm with_residual = *norm;
  with_residual.residual = true;
  Values inputs = *sum;
  inputs.insert(inputs.end(), node.inputs.begin() + 1, node.inputs.end());
  return builder.AddLike(with_residual, inputs, {node.output()}).output();
}

}  // namespace zentf::rules
