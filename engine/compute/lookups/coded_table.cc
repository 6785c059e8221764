#include "engine/compute/lookups/coded_table.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/microkernels/kernels.h"

namespace zentf::compute {
namespace {

// The hardware takes over from there.
constexpr int64_t kPrefetchedBytes = 512;

float ZeroAt(const CodedTable& table, int64_t index) {
  if (table.one_zero) index = 0;
  if (table.zeros_dtype == DType::kInt8) return static_cast<const int8_t*>(table.zeros)[index];
  if (table.zeros_dtype == DType::kUInt8) return static_cast<const uint8_t*>(table.zeros)[index];
  return static_cast<const float*>(table.zeros)[index];
}

// The scale and the offset that lie just before `end`, at any alignment.
template <typename Number>
std::array<float, 2> PairBefore(const uint8_t* end) {
  Number pair[2];
  std::memcpy(pair, end - sizeof(pair), sizeof(pair));
  return {static_cast<float>(pair[0]), static_cast<float>(pair[1])};
}

}  // namespace

void CodedTable::Prefetch(int64_t row) const {
  const uint8_t* first = codes + row * row_bytes;
  const int64_t bytes = std::min(row_bytes, kPrefetchedBytes);
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(first + at);
  __builtin_prefetch(first + bytes - 1);  // Rows need not start on a line.
  if (scales != nullptr) __builtin_prefetch(scales + row * groups);
  if (!one_zero)
    __builtin_prefetch(static_cast<const char*>(zeros) + row * groups * SizeOf(zeros_dtype));
}

void CodedTable::AddRow(int64_t row, float weight, float* out) const {
  const auto add_codes = microkernels::ActiveKernels().reduce.add_codes[nibbles ? 1 : 0];
  const uint8_t* first = codes + row * row_bytes;
  if (scales == nullptr) {
    const auto [scale, offset] =
        (nibbles ? PairBefore<Half> : PairBefore<float>)(first + row_bytes);
    return add_codes({first, 0, runs[0].columns.end, false, 0, weight * scale, weight * offset},
                     out);
  }
  for (const auto& [columns, group] : runs) {
    const int64_t index = row * groups + group;
    const float factor = divides ? weight / scales[index] : weight * scales[index];
    add_codes({first, columns.begin, columns.end, is_signed, ZeroAt(*this, index), factor}, out);
  }
}

}  // namespace zentf::compute
