// Pools the moments of parts in double precision, about the mean of the first. So neither a large
// mean nor a long run costs accuracy.
#pragma once

#include <algorithm>
#include <cmath>

#include "engine/microkernels/kernels.h"

namespace zentf::compute {

// Stands for (value - mean) * scale + shift.
struct Standardisation {
  float mean, scale, shift;
};

class PooledMoments {
 public:
  void Add(const microkernels::Moments& part, int64_t count) {
    if (count_ == 0) pivot_ = part.mean;
    const double offset = part.mean - pivot_;
    const auto weight = static_cast<double>(count);
    count_ += weight;
    deviations_ += weight * (offset + part.drift);
    squares_ += weight * (part.square + offset * (offset + 2.0 * part.drift));
  }

  Standardisation With(float epsilon) const {
    const double drift = deviations_ / count_;
    const double scale = 1 / std::sqrt(std::max(squares_ / count_ - drift * drift, 0.0) + epsilon);
    const auto mean = static_cast<float>(pivot_ + drift);
    return {mean, static_cast<float>(scale), static_cast<float>((mean - pivot_ - drift) * scale)};
  }

 private:
  double pivot_ = 0, count_ = 0, deviations_ = 0, squares_ = 0;
};

}  // namespace zentf::compute
