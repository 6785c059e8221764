#include <algorithm>
#include <memory>
#include <mutex>

#include "engine/base/error.h"
#include "engine/compute/signal/real_fft.h"
#include "engine/steps/layout.h"

namespace zentf::steps {
namespace {

// Working out the twiddle factors takes as long as dozens of transforms.
class LatestFft {
 public:
  std::shared_ptr<const compute::RealFft> For(int64_t length, bool inverse) {
    const std::scoped_lock lock(mutex_);
    if (fft_ == nullptr || fft_->length() != length)
      fft_ = std::make_shared<compute::RealFft>(length, inverse);
    return fft_;
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<const compute::RealFft> fft_;
};

void RequireParts(const Tensor& real, const Tensor& imaginary) {
  Require(real.dtype == DType::kFloat && real.IsLike(imaginary), "The real part ", real.shape,
          " and the imaginary part ", imaginary.shape, " must be floats of one shape");
}

compute::SignalRows RowsOf(const Tensor& tensor) {
  return {tensor.as<float>(), tensor.shape.back()};
}

// One part of each number of a complex tensor that is seen as floats.
Selection PartOf(int64_t numbers, int64_t part) { return {{numbers}, {2}, part}; }

Tensor AsFloats(const Tensor& complex) {
  return {DType::kFloat, {2 * complex.size()}, complex.data};
}

void ToComplex(const Context& context, Inputs inputs, Outputs outputs) {
  RequireParts(inputs[0], inputs[1]);
  const Tensor& whole = outputs[0] = Tensor::Allocate(context, DType::kComplex, inputs[0].shape);
  for (const int part : {0, 1}) {
    Copy(context, inputs[part], Selection::All({whole.size()}), AsFloats(whole),
         PartOf(whole.size(), part));
  }
}

void FromComplex(const Context& context, Inputs inputs, Outputs outputs) {
  const Tensor& whole = inputs[0];
  Require(whole.dtype == DType::kComplex, "The input must be complex64");
  for (const int part : {0, 1}) {
    outputs[part] = Tensor::Allocate(context, DType::kFloat, whole.shape);
    Copy(context, AsFloats(whole), PartOf(whole.size(), part), outputs[part],
         Selection::All({whole.size()}));
  }
}

}  // namespace

Operator Make(const schema::ToComplex& /*join*/) { return ToComplex; }
Operator Make(const schema::FromComplex& /*split*/) { return FromComplex; }

Operator Make(const schema::Fourier& fourier) {
  return [inverse = fourier.inverse, pads = fourier.pads, latest = std::make_shared<LatestFft>()](
             const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& input = inputs[0];
    RequireParts(input, inputs[inverse ? 1 : 0]);
    Require(input.rank() >= 1, "Input must have rank of at least 1 but got: ", input.shape);
    Require(inputs.back().shape == Dims{1}, "fft_length must have shape [1]");
    const int64_t length = IntegerOf(inputs.back(), "fft_length");
    Require(length >= 0 && length <= INT32_MAX, "fft_length[0] must >= 0, but got: ", length);
    const int64_t needed = inverse ? length / 2 + 1 : length;
    Require(pads || input.shape.back() == 0 || input.shape.back() >= needed, "Input dimension ",
            input.rank() - 1, " must have length of at least ", needed,
            " but got: ", input.shape.back());

    Dims shape = input.shape;
    shape.back() = inverse || length == 0 ? length : length / 2 + 1;
    const bool is_empty = input.size() == 0 || length == 0;
    for (Tensor& output : outputs)
      output = (is_empty ? Zeros : Tensor::Allocate)(context, DType::kFloat, shape);
    if (is_empty) return;
    const std::span<Tensor> spectrum = inverse ? inputs : outputs;
    latest->For(length, inverse)
        ->Run(context, input.size() / input.shape.back(), RowsOf(inverse ? outputs[0] : input),
              RowsOf(spectrum[0]), RowsOf(spectrum[1]));
  };
}

}  // namespace zentf::steps
