#include <algorithm>
#include <cstring>
#include <optional>

#include "engine/base/error.h"
#include "engine/steps/codes.h"
#include "engine/steps/epilogue.h"
#include "engine/steps/window.h"

namespace zentf::steps {
namespace {

bool IsCodes(const Tensor& tensor) { return tensor.dtype == DType::kCodes; }

// Whether those channels of `whole` have the levels of `part`, so that its bytes stay as they are.
bool SharesLevels(const compute::Codes& whole, int64_t first, const compute::Codes& part) {
  for (int64_t channel = 0; channel < part.channels; ++channel) {
    for (const LevelRow row : {kLevelScale, kLevelZeroPoint, kLevelLow, kLevelHigh}) {
      if (whole.levels.At(row, first + channel) != part.levels.At(row, channel)) return false;
    }
  }
  return true;
}

// Some pixels of a tensor as floats, which `room` may have to hold.
const float* FloatsOf(const Tensor& tensor, Range pixels, float* room) {
  if (!IsCodes(tensor)) return tensor.as<float>() + pixels.begin * tensor.shape.back();
  compute::Dequantise(CodesOf(tensor), pixels, room);
  return room;
}

void QuantiseParts(const Context& context, Tensors parts, int64_t pixels,
                   const compute::Codes& to) {
  SmallVector<bool> are_ready;
  for (int64_t first = 0; const Tensor& part : parts) {
    are_ready.push_back(IsCodes(part) && SharesLevels(to, first, CodesOf(part)));
    first += part.shape[3];
  }
  compute::ForEachPixelBlock(
      context, pixels, to.channels, [&](const Context& /*context*/, Range some) {
        const Scratch room(some.size() * to.channels);
        Range own = {0, 0};
        for (size_t i = 0; i < parts.size(); ++i) {
          own = {own.end, own.end + parts[i].shape[3]};
          if (!are_ready[i]) {
            compute::Quantise({FloatsOf(parts[i], some, room.data()), own.size()}, to, some, own);
            continue;
          }
          for (int64_t pixel = some.begin; pixel < some.end; ++pixel) {
            std::memcpy(to.Block({pixel, pixel + 1}, own).data, CodesOf(parts[i]).From(pixel).data,
                        own.size());
          }
        }
      });
}

// Whether a block of the image's pixels needs only the same block of `operand`, or all of it.
bool FollowsPixels(const Tensor& operand, const Dims& image) {
  if (operand.shape == image) return true;
  return !IsCodes(operand) && operand.rank() <= 4 &&
         (operand.size() == 1 || (operand.size() == image[3] && operand.shape.back() == image[3]));
}

// A QDQ file's residual connections, in one pass. As in a layer's epilogue, the scales are
// regrouped. The other kinds promise a framework's own arithmetic.
bool AddCodes(const Context& context, const Formula& formula, Tensors operands,
              const compute::Codes& to) {
  const auto is_affine = [](const Levels& levels) {
    return levels.quantisation.kind == Quantisation::Kind::kAffine &&
           !levels.quantisation.per_channel;
  };
  const auto serves = [&](const Tensor& each) {
    return IsCodes(each) && is_affine(CodesOf(each).levels);
  };
  const std::array both = {Operand::Input(0), Operand::Input(1)};
  if (formula.size() != 1 || formula[0].opcode != Opcode::kAdd || operands.size() != 2 ||
      !std::ranges::is_permutation(std::span(formula[0].operands).first(2), both) ||
      !std::ranges::all_of(operands, serves) || !is_affine(to.levels)) {
    return false;
  }
  return compute::AddCodes(context, CodesOf(operands[0]), CodesOf(operands[1]), operands[0].size(),
                           to);
}

// A formula of codes, such as the sum of two branches. Their floats never leave the cache.
void QuantiseFormula(const Context& context, const Formula& formula, Tensors operands,
                     const compute::Codes& to) {
  if (AddCodes(context, formula, operands, to)) return;
  const Dims& image = operands[0].shape;
  const auto quantise = [&](const Context& context, Range some) {
    const Dims shape = {1, 1, some.size(), to.channels};
    const int64_t size = Product(shape);
    const Scratch room(size * (std::ssize(operands) + 1));
    SmallVector<compute::View> views;
    for (const Tensor& operand : operands) {
      float* own = room.data() + size * (1 + std::ssize(views));
      views.push_back(operand.shape == image ? compute::View{FloatsOf(operand, some, own), &shape}
                                             : compute::View{operand.as<float>(), &operand.shape});
    }
    compute::Evaluate(context, formula, views, shape, room.data());
    compute::Quantise({room.data(), to.channels}, to, some, {0, to.channels});
  };
  compute::ShapeOf(formula, ViewsOf(nullptr, operands));  // It checks the shapes.
  compute::ForEachPixelBlock(context, Product(std::span(image).first(3)), to.channels, quantise);
}

void QuantiseImage(const Context& context, const compute::Image& image, int64_t pixels,
                   const compute::Codes& to) {
  compute::ForEachPixelBlock(
      context, pixels, to.channels, [&](const Context& /*context*/, Range some) {
        const Scratch floats(some.size() * to.channels);
        image.Read(some, {0, to.channels}, floats.data(), to.channels);
        compute::Quantise({floats.data(), to.channels}, to, some, {0, to.channels});
      });
}

Tensor RunQuantise(const Context& context, const schema::Quantise& quantise, Inputs inputs) {
  for (Tensor& input : inputs) {
    if (!IsCodes(input) && input.dtype != DType::kFloat) input = ToFloat(context, input);
  }
  const auto operands = OperandsOf(quantise, inputs);
  const Tensor& levels = *operands.layer.weights;
  Dims shape = JoinedShape(operands.image, operands.more_parts);
  Require(shape.size() == 4, "The input must be 4-dimensional, but it has shape ", shape);
  const int64_t pixels = Product(std::span(shape).first(3));
  const auto allocate = [&] {
    return AllocateCodes(context, shape, quantise.quantisation, levels);
  };
  const auto with_image = [&](Inputs others) {
    std::vector<Tensor> all = {operands.image};
    all.insert(all.end(), others.begin(), others.end());
    return all;
  };
  if (quantise.prologue.empty()) {
    Tensor result = allocate();
    QuantiseParts(context, with_image(operands.more_parts), pixels, CodesOf(result));
    return result;
  }
  const auto follows = [&](const Tensor& operand) { return FollowsPixels(operand, shape); };
  if (quantise.parts == 1 && std::ranges::any_of(inputs, IsCodes) &&
      std::ranges::all_of(operands.prologue, follows)) {
    Tensor result = allocate();
    QuantiseFormula(context, quantise.prologue, with_image(operands.prologue), CodesOf(result));
    return result;
  }
  compute::Image image = JoinChannels(context, operands.image, operands.more_parts);
  Result prologue(context, shape, quantise.prologue, operands.prologue);
  if (prologue.enlarges()) {
    if (!prologue.empty()) image.ReadAll(context, Product(shape), prologue.Allocate());
    return Quantised(context, prologue.Finish(), quantise.quantisation, levels);
  }
  image.prologue = &prologue.epilogue();
  Tensor result = allocate();
  QuantiseImage(context, image, pixels, CodesOf(result));
  return result;
}

}  // namespace

Operator Make(const schema::FindLevels& find) {
  return [how = find.quantisation](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor lows = ToFloat(context, inputs[0]), highs = ToFloat(context, inputs[1]);
    const int rank = how.per_channel ? 1 : 0;
    Require(lows.rank() == rank && highs.shape == lows.shape, "`min` and `max` must be rank ", rank,
            " and of one size, but have the shapes ", lows.shape, " and ", highs.shape);
    outputs[0] = Tensor::Allocate(context, DType::kFloat, {kLevelRows, lows.size()});
    compute::FindLevels(how, lows.as<float>(), highs.as<float>(), lows.size(),
                        outputs[0].as<float>());
  };
}

Operator Make(const schema::Span& /*span*/) {
  return [](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor x = ToFloat(context, inputs[0]);
    const auto [low, high] = compute::SpanOf(context, x.as<float>(), x.size());
    for (Tensor& output : outputs) output = Tensor::Allocate(context, DType::kFloat, {});
    *outputs[0].as<float>() = low;
    *outputs[1].as<float>() = high;
  };
}

Operator Make(const schema::FakeQuant& fake) {
  return [fake](const Context& context, Inputs inputs, Outputs outputs) {
    if (inputs[0].dtype != DType::kFloat) inputs[0] = ToFloat(context, inputs[0]);
    const Tensor& x = inputs[0];
    if (fake.quantisation.IsOptional()) {
      outputs[0] = x.View(x.shape);
      return;
    }
    Require(!fake.quantisation.per_channel || x.rank() > 0, "The input has no channels");
    const int64_t channels = fake.quantisation.per_channel ? x.shape.back() : 1;
    const Levels levels = LevelsOf(fake.quantisation, inputs[1], channels);
    outputs[0] = ReuseOrAllocate(context, x.shape, inputs.first(1));
    if (x.size() == 0) return;
    compute::RoundToLevels(context, x.as<float>(), x.size() / channels, channels, levels,
                           outputs[0].as<float>());
  };
}

Operator Make(const schema::Quantise& quantise) {
  return [quantise](const Context& context, Inputs inputs, Outputs outputs) {
    outputs[0] = RunQuantise(context, quantise, inputs);
  };
}

}  // namespace zentf::steps
