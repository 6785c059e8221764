// What attention's formulas make of any scores within a bound, found without the scores themselves.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "engine/compute/elementwise/epilogue.h"

namespace zentf::compute {

// From the first that matters to the last: among the past keys, and among the present ones. Both
// count from the first past key.
using LiveKeys = std::array<Range, 2>;

// Widens `hull` as far as it must to cover `more`.
inline void Include(Range& hull, Range more) {
  if (more.size() == 0) return;
  hull = hull.size() == 0 ? more
                          : Range{std::min(hull.begin, more.begin), std::max(hull.end, more.end)};
}

// Attention's two formulas. Input 0 of each has the shape of the scores, [heads..., T, S].
struct Masking {
  const Formula& scores;
  std::span<const View> score_inputs;
  const Formula& weights;
  std::span<const View> weight_inputs;
  int64_t past_keys = 0;
};

// In input 0. Then its values at the ends of an interval bound those within.
bool IsMonotonic(const Formula& formula);

// Whether it multiplies input 0 by something, or puts something else in its place.
bool OnlyScales(const Formula& formula);

// No raw score exceeds `any` in magnitude, and none of a key that has been computed `computed`.
struct ScoreBounds {
  float computed = 0;
  float any = 0;
};

// The formulas, over only those rows of the scores in which their inputs differ. The formula of the
// scores must be monotonic.
class Masks {
 public:
  // The scores' shape, with 1 along the axes that no input spans. The keys keep their number.
  static Dims ShapeOf(const Masking& masking);

  explicit Masks(const Masking& masking);
  Masks(const Masks&) = delete;
  Masks& operator=(const Masks&) = delete;

  const Dims& shape() const { return shape_; }
  int64_t rows() const { return Product(std::span(shape_).first(shape_.size() - 1)); }
  double CyclesPerRow() const { return 3 * static_cast<double>(keys_); }

  // The others have a weight of exactly 0, provided that all of these have been computed.
  LiveKeys Live(int64_t row, ScoreBounds bounds) const;

  // Whether the row's softmax is sure to be finite, and no weight to grow afterwards. The formula
  // of the weights must only scale.
  bool StaysFinite(int64_t row, float bound) const;

 private:
  void Evaluate(const Epilogue& formula, int64_t row, float value, float* out) const;
  void EvaluateEnds(int64_t row, float bound, Opcode choice, float* out, float* spare) const;

  const Dims shape_;
  const int64_t keys_;
  const int64_t past_keys_;
  const Epilogue scores_;
  const Epilogue weights_;
};

}  // namespace zentf::compute
