#include "engine/compute/integers/affine_output.h"

#include <optional>

namespace zentf::compute {

AffineOutput::AffineOutput(const Epilogue& epilogue, CodedEnds ends, Range columns,
                           const float* scales, const Levels* input)
    : epilogue_(epilogue),
      ends_(ends),
      columns_(columns),
      stride_(RoundUp(columns.size(), microkernels::ActiveKernels().lanes)),
      affine_(microkernels::kAffineRows * stride_) {
  const auto levels_of = [&](const Codes* codes) {
    return codes != nullptr ? codes->levels.From(columns.begin) : Levels();
  };
  const Levels residual = levels_of(ends.residual), output = levels_of(ends.output);
  microkernels::AffineParts parts = {.columns = columns.size(),
                                     .scales = scales,
                                     .input = input,
                                     .finish = epilogue.FinishAt(0, columns.begin),
                                     .residual = ends.residual != nullptr ? &residual : nullptr};
  // A residual of floats may hold a NaN, which only the way through floats would notice.
  const bool adds_floats = parts.finish.residual != nullptr && ends.residual == nullptr;
  if (ends.output != nullptr && (epilogue.NeedsCompleting() || adds_floats)) {
    route_ = Route::kThroughFloats;
  } else if (ends.output != nullptr) {
    parts.output = &output;
  }
  const auto fold = microkernels::ActiveKernels().codes.fold;
  folded_ = fold(parts, affine_.data(), stride_);
  if (folded_.is_finite) return;
  Require(ends.residual == nullptr, "A layer in integers has a term that is not finite");
  route_ = Route::kUnfolded;
  folded_ = fold({.columns = columns.size(), .scales = scales, .input = input, .finish = {}},
                 affine_.data(), stride_);
}

void AffineOutput::Write(int64_t row, int64_t column, const microkernels::Target& floats,
                         FunctionRef<void(const microkernels::Destination&)> kernel) const {
  const Range pixels = {row, row + floats.rows}, channels = {column, column + floats.columns};
  const bool is_direct = route_ == Route::kDirect;
  std::optional<Scratch> memory;
  if (!is_direct) memory.emplace(floats.rows * floats.columns);
  const microkernels::Target staged = {memory ? memory->data() : nullptr, floats.columns,
                                       floats.rows, floats.columns};
  microkernels::Destination to = {.affine = affine_.data() + column - columns_.begin,
                                  .affine_stride = stride_,
                                  .has_low = folded_.has_low,
                                  .has_high = folded_.has_high,
                                  .out = is_direct ? floats.data : staged.data,
                                  .out_stride = is_direct ? floats.stride : staged.stride};
  if (const Codes* residual = ends_.residual) {
    to.coded_residual = true;
    to.residual = residual->From(row).data + column;
    to.residual_stride = residual->channels;
  } else if (route_ != Route::kUnfolded) {
    const microkernels::Finish finish = epilogue_.FinishAt(row, column);
    to.residual = finish.residual;
    to.residual_stride = finish.residual_stride;
  }
  if (is_direct && ends_.output != nullptr) {
    to.coded_output = true;
    to.ties_to_even = ends_.output->levels.quantisation.ties_to_even;
    to.after_rounding = folded_.after_rounding;
    to.out = ends_.output->Block(pixels, channels).data;
    to.out_stride = ends_.output->channels;
    return kernel(to);
  }
  kernel(to);

  const microkernels::Target& result = ends_.output != nullptr ? staged : floats;
  if (route_ == Route::kUnfolded) {
    epilogue_.Apply(row, column, {staged.data, staged.stride}, result);
  } else if (epilogue_.NeedsCompleting()) {
    epilogue_.Complete(row, column, result);
  }
  if (ends_.output != nullptr)
    Quantise({staged.data, staged.stride}, *ends_.output, pixels, channels);
}

}  // namespace zentf::compute
