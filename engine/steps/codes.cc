#include "engine/steps/codes.h"

#include <memory>

#include "engine/base/error.h"

namespace zentf::steps {
namespace {

// What such a tensor's data points to.
struct OwnedCodes {
  compute::Codes codes;
  Tensor bytes;
  Tensor levels;
};

int64_t PixelsOf(const Dims& image) { return Product(std::span(image).first(3)); }

}  // namespace

Levels LevelsOf(const Quantisation& quantisation, const Tensor& levels, int64_t channels) {
  const int64_t ranges = quantisation.per_channel ? channels : 1;
  Require(levels.dtype == DType::kFloat && levels.shape == Dims{kLevelRows, ranges},
          "The ranges have incorrect size: expected ", ranges, ", but got ",
          levels.size() / kLevelRows);
  return {quantisation, levels.as<float>(), ranges};
}

Tensor AllocateCodes(const Context& context, const Dims& shape, const Quantisation& quantisation,
                     const Tensor& levels) {
  Require(shape.size() == 4, "The input must be 4-dimensional, but it has shape ", shape);
  const auto owned = std::make_shared<OwnedCodes>();
  owned->bytes =
      Tensor::Allocate(context, DType::kUInt8, {Product(shape) + microkernels::kCodeSlack});
  owned->levels = levels;
  owned->codes = {owned->bytes.as<uint8_t>(), shape[3], LevelsOf(quantisation, levels, shape[3])};
  return {DType::kCodes, shape, owned.get(), owned};
}

Tensor AllocateCodesLike(const Context& context, const Dims& shape, const Tensor& codes) {
  const OwnedCodes& model = *codes.as<OwnedCodes>();
  return AllocateCodes(context, shape, model.codes.levels.quantisation, model.levels);
}

const compute::Codes& CodesOf(const Tensor& codes) { return codes.as<OwnedCodes>()->codes; }

Tensor Quantised(const Context& context, const Tensor& floats, const Quantisation& quantisation,
                 const Tensor& levels) {
  Tensor result = AllocateCodes(context, floats.shape, quantisation, levels);
  const int64_t channels = floats.shape[3];
  compute::ForEachPixelBlock(
      context, PixelsOf(floats.shape), channels, [&](const Context& /*context*/, Range pixels) {
        compute::Quantise({floats.as<float>() + pixels.begin * channels, channels}, CodesOf(result),
                          pixels, {0, channels});
      });
  return result;
}

Tensor Dequantised(const Context& context, const Tensor& codes) {
  Tensor floats = Tensor::Allocate(context, DType::kFloat, codes.shape);
  compute::Dequantise(context, CodesOf(codes), PixelsOf(codes.shape), floats.as<float>());
  return floats;
}

}  // namespace zentf::steps
