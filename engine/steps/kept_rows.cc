#include "engine/steps/kept_rows.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/schema/padding.h"

namespace zentf::steps {

KeptRows::KeptRows(const Tensor& rows) {
  Require(rows.dtype == DType::kBool && rows.rank() == 2, "The rows must be a matrix of bool");
  positions = rows.shape[1];
  for (int64_t example = 0; example < rows.shape[0]; ++example) {
    const uint8_t* first = rows.as<uint8_t>() + example * positions;
    const uint8_t* begin = std::find(first, first + positions, 1);
    runs.push_back({begin - first, std::find(begin, first + positions, 0) - first});
    shifts.push_back(count - runs.back().begin);
    count += runs.back().size();
  }
}

Dims KeptRows::Unpacked(const Dims& packed) const {
  Require(packed.size() >= 2 && packed[0] == 1 && packed[1] == count, "A tensor of shape ", packed,
          " does not hold ", count, " packed rows");
  Dims shape = packed;
  shape[0] = examples();
  shape[1] = positions;
  return shape;
}

void RequireModest(const Tensor& peak) {
  Require(peak.dtype == DType::kFloat && peak.size() == 1, "The peak must be a float");
  if (!(*peak.as<float>() <= schema::kLargestPeak)) throw Unproven();
}

}  // namespace zentf::steps
