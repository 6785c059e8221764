#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>

#include "engine/base/error.h"
#include "engine/compute/attention/needed_rows.h"
#include "engine/compute/reductions/reduce.h"
#include "engine/steps/copy.h"
#include "engine/steps/epilogue.h"
#include "engine/steps/kept_rows.h"

namespace zentf::steps {
namespace {

bool Spans(int64_t size, int64_t whole) { return size == 1 || size == whole; }

// The formulas of one attention, tied to their inputs.
class BoundMask {
 public:
  BoundMask(const Context& context, const schema::RowMask& mask, Inputs inputs, const Dims& grid)
      : scores_(mask.rank, 1) {
    if (mask.has_keys) scores_.back() = grid[1];
    const auto score_inputs = ViewsOf(context, &scores_, Take(inputs, EpilogueInputs(mask.scores)));
    const auto weight_inputs = ViewsOf(context, &scores_, inputs);
    const compute::Masking masking = {mask.scores, score_inputs, mask.weights, weight_inputs};
    const Dims shape = compute::Masks::ShapeOf(masking);
    const bool fits = std::ssize(shape) == mask.rank && Product(shape) > 0 &&
                      Spans(shape[0], grid[0]) && (!mask.has_keys || shape.back() == grid[1]) &&
                      (!mask.has_queries || Spans(shape.end()[-2], grid[1]));
    if (fits && compute::IsMonotonic(mask.scores) && compute::OnlyScales(mask.weights))
      masks_.emplace(masking);
  }

  // Null if nothing can be proved from it.
  const compute::Masks* masks() const { return masks_ ? &*masks_ : nullptr; }

 private:
  Dims scores_;
  std::optional<compute::Masks> masks_;
};

// False if the mask has another shape than the rows.
bool WantWhereNotZero(const Tensor& mask, const Dims& grid, std::span<Range> runs) {
  if (mask.rank() != 2 || !Spans(mask.shape[0], grid[0]) || mask.shape[1] != grid[1]) return false;
  const auto is_wanted = [](float value) { return value != 0; };
  for (int64_t example = 0; example < grid[0]; ++example) {
    const std::span values(mask.as<float>() + example % mask.shape[0] * grid[1], grid[1]);
    const int64_t begin = std::ranges::find_if(values, is_wanted) - values.begin();
    const int64_t end = values.rend() - std::find_if(values.rbegin(), values.rend(), is_wanted);
    if (begin < end) compute::Include(runs[example], {begin, end});
  }
  return true;
}

// Each example's run of positions. None if every row must be computed.
std::optional<std::vector<Range>> RunsToKeep(const Context& context, const schema::FindRows& find,
                                             const Dims& grid, Inputs inputs) {
  if (context.computes_padding() || Product(grid) == 0) return std::nullopt;
  std::vector<Range> runs(grid[0]);
  for (const Tensor& pick : Take(inputs, find.picks)) {
    for (const int64_t row : IntegersOf(pick)) {
      Require(row >= 0 && row < Product(grid), "There is no row ", row);
      compute::Include(runs[row / grid[1]], {row % grid[1], row % grid[1] + 1});
    }
  }
  for (const Tensor& mask : Take(inputs, find.masks)) {
    if (!WantWhereNotZero(ToFloat(context, mask), grid, runs)) return std::nullopt;
  }
  const auto is_whole = [&](Range run) { return run.size() == grid[1]; };
  if (std::ranges::all_of(runs, is_whole)) return std::nullopt;

  std::deque<BoundMask> bound;
  std::vector<compute::AttentionOnRows> attentions;
  for (const schema::RowMask& mask : find.attentions) {
    const compute::Masks* masks =
        bound.emplace_back(context, mask, Take(inputs, mask.inputs()), grid).masks();
    if (masks == nullptr) return std::nullopt;
    attentions.push_back({masks, mask.has_queries, mask.has_keys});
  }
  compute::AddVisibleKeys(context, attentions, runs);
  if (std::ranges::all_of(runs, is_whole)) return std::nullopt;
  for (const auto [masks, has_queries, has_keys] : attentions) {
    if (has_queries && !compute::StayFinite(context, *masks, schema::kLargestPeak))
      return std::nullopt;
  }
  return runs;
}

void FindRows(const Context& context, const schema::FindRows& find, Inputs inputs,
              Outputs outputs) {
  const Dims sizes = IntegersOf(inputs[0]);
  Require(sizes.size() >= 2, "The rows have no sizes");
  for (size_t i = 0; i < sizes.size(); ++i)
    Require(sizes[i] == sizes[i % 2], "The layers have other examples or positions: ", sizes);
  const Dims grid = {sizes[0], sizes[1]};
  const Tensor& rows = outputs[0] = Tensor::Allocate(context, DType::kBool, grid);
  int64_t& leading = *(outputs[1] = Tensor::Allocate(context, DType::kInt64, {})).as<int64_t>();
  leading = grid[1];
  const auto runs = RunsToKeep(context, find, grid, inputs.subspan(1));
  std::fill_n(rows.as<uint8_t>(), rows.size(), runs ? 0 : 1);
  for (int64_t example = 0; runs && example < grid[0]; ++example) {
    const Range run = (*runs)[example];
    std::fill_n(rows.as<uint8_t>() + example * grid[1] + run.begin, run.size(), 1);
    leading = std::min(leading, run.begin == 0 ? run.end : 0);
  }
}

int64_t BytesOfRow(const Tensor& tensor) {
  return Product(std::span(tensor.shape).subspan(2)) * static_cast<int64_t>(SizeOf(tensor.dtype));
}

void PackRows(const Context& context, Inputs inputs, Outputs outputs) {
  const KeptRows rows(inputs[1]);
  Tensor& whole = inputs[0];
  const Dims from = whole.shape;
  Require(from.size() >= 2 && Spans(from[0], rows.examples()) && Spans(from[1], rows.positions),
          "A tensor of shape ", from, " does not broadcast to the rows ", inputs[1].shape);
  Dims shape = from;
  shape[0] = 1;
  shape[1] = rows.count;
  if (rows.is_all() && from[0] * from[1] == rows.count) {
    outputs[0] = std::move(whole).Reshaped(shape);
    return;
  }
  const Tensor& packed = outputs[0] = Tensor::Allocate(context, whole.dtype, shape);
  if (packed.size() == 0) return;
  const int64_t bytes = BytesOfRow(whole);
  const double cycles = CyclesToMove(bytes * CeilDiv(rows.count, rows.examples()));
  context.ParallelRanges(rows.examples(), cycles, [&](Range examples) {
    for (int64_t example = examples.begin; example < examples.end; ++example) {
      for (int64_t at = rows.runs[example].begin; at < rows.runs[example].end; ++at) {
        std::memcpy(packed.as<char>() + (at + rows.shifts[example]) * bytes,
                    whole.as<char>() + (example % from[0] * from[1] + at % from[1]) * bytes, bytes);
      }
    }
  });
}

void UnpackRows(const Context& context, Inputs inputs, Outputs outputs) {
  const KeptRows rows(inputs[1]);
  Tensor& packed = inputs[0];
  const Dims shape = rows.Unpacked(packed.shape);
  if (rows.is_all()) {
    outputs[0] = std::move(packed).Reshaped(shape);
    return;
  }
  RequireModest(inputs[2]);
  Tensor& whole = outputs[0] = Tensor::Allocate(context, packed.dtype, shape);
  if (whole.size() == 0) return;
  const int64_t bytes = BytesOfRow(whole);
  context.ParallelRanges(rows.examples() * rows.positions, CyclesToMove(bytes), [&](Range some) {
    for (int64_t row = some.begin; row < some.end; ++row) {
      const int64_t example = row / rows.positions, at = row % rows.positions;
      char* to = whole.as<char>() + row * bytes;
      const bool is_kept = at >= rows.runs[example].begin && at < rows.runs[example].end;
      is_kept ? std::memcpy(to, packed.as<char>() + (at + rows.shifts[example]) * bytes, bytes)
              : std::memset(to, 0, bytes);
    }
  });
  // It may be a long cache, whose first update would otherwise measure all those zeros.
  const bool is_mostly_zeros = 4 * packed.size() < whole.size();
  if (is_mostly_zeros && whole.dtype == DType::kFloat)
    whole.NoteMagnitude(MagnitudeOf(context, packed));
}

float Measure(const Context& context, schema::Magnitude::Of of, const Tensor& input) {
  using enum schema::Magnitude::Of;
  const Tensor floats = ToFloat(context, input);
  if (floats.size() == 0) return 0;
  if (of == kElements || floats.rank() == 0) return MagnitudeOf(context, floats);
  const int64_t columns = floats.shape.back();
  return (of == kRows ? compute::LongestRow : compute::LongestColumn)(
      context, floats.as<float>(), floats.size() / columns, columns);
}

}  // namespace

Operator Make(const schema::FindRows& find) {
  return [find](const Context& context, Inputs inputs, Outputs outputs) {
    FindRows(context, find, inputs, outputs);
  };
}

Operator Make(const schema::PackRows& /*pack*/) { return PackRows; }
Operator Make(const schema::UnpackRows& /*unpack*/) { return UnpackRows; }

Operator Make(const schema::Magnitude& magnitude) {
  return [magnitude](const Context& context, Inputs inputs, Outputs outputs) {
    outputs[0] = Tensor::Allocate(context, DType::kFloat, {});
    *outputs[0].as<float>() = Measure(context, magnitude.of, inputs[0]);
  };
}

}  // namespace zentf::steps
