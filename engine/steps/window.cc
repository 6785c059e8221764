// The operations that move a window over images: convolutions and pooling.
#include "engine/steps/window.h"

#include <algorithm>
#include <optional>

#include "engine/base/error.h"
#include "engine/compute/integers/coded_windows.h"
#include "engine/compute/integers/integer_conv.h"
#include "engine/compute/windows/conv_chain.h"
#include "engine/compute/windows/conv_transpose.h"
#include "engine/compute/windows/narrow_groups.h"
#include "engine/compute/windows/pool.h"
#include "engine/steps/codes.h"
#include "engine/steps/copy.h"
#include "engine/steps/epilogue.h"

namespace zentf::steps {

using compute::Geometry;

namespace {

void CheckFilter(const Dims& filter) {
  Require(filter.size() == 4, "The filter must be 4-dimensional, but it has shape ", filter);
}

}  // namespace

compute::Axis AxisOf(const schema::Window& window, size_t index, const Dims& image, int64_t taps) {
  compute::Axis axis = {.input = image[index + 1],
                        .taps = taps,
                        .stride = window.strides[index],
                        .dilation = window.dilations[index],
                        .pad = window.pads[2 * index]};
  const int64_t padded = axis.input + axis.pad + window.pads[2 * index + 1];
  if (window.same) {
    axis.output = CeilDiv(padded, axis.stride);
    axis.pad += std::max<int64_t>(0, axis.extent() - padded) / 2;
  } else {
    axis.output = (padded - axis.reach() + axis.stride) / axis.stride;
    Require(axis.output >= 0, "Computed output size would be negative: the input ", image,
            " is too small for a window of ", axis.reach());
  }
  return axis;
}

Geometry GeometryOf(const schema::Window& window, const Dims& image, int64_t height,
                    int64_t width) {
  Require(image.size() == 4, "The input must be 4-dimensional, but it has shape ", image);
  return {image[0], AxisOf(window, 0, image, height), AxisOf(window, 1, image, width), image[3],
          image[3]};
}

Dims JoinedShape(const Tensor& first, Tensors others) {
  Dims shape = first.shape;
  for (const Tensor& part : others) {
    Require(part.rank() == 4 && first.rank() == 4 &&
                std::equal(shape.begin(), shape.end() - 1, part.shape.begin()),
            "Cannot concatenate the channels of ", first.shape, " and ", part.shape);
    shape.back() += part.shape.back();
  }
  return shape;
}

compute::Image JoinChannels(const Context& context, Tensor& first, Inputs others) {
  const auto floats = [&](Tensor& part) {
    if (part.dtype == DType::kCodes) part = Dequantised(context, part);
    return part.as<float>();
  };
  compute::Image image(floats(first), first.rank() > 0 ? first.shape.back() : 1);
  for (Tensor& part : others) image.parts.push_back({floats(part), part.shape.back()});
  return image;
}

compute::Convolution ConvolutionOf(const Context& context, const schema::Conv& conv,
                                   const Dims& image, Tensor& filter) {
  const Dims& shape = filter.shape;
  CheckFilter(shape);
  compute::Convolution result;
  result.geometry = GeometryOf(conv.window, image, shape[0], shape[1]);
  const int64_t channels = image[3];
  if (conv.kind == schema::Conv::Kind::kDepthwise) {
    Require(shape[2] == channels, "The input and the filter must have the same depth: ", image,
            " vs. ", shape);
    result.groups = channels;
    result.geometry.output_channels = channels * shape[3];
  } else {
    Require(shape[2] > 0, "The filter depth must be positive, but the filter has shape ", shape);
    Require(shape[0] * shape[1] > 0 || shape[3] == 0,
            "The filter must not have zero elements, but it has shape ", shape);
    result.groups = std::max<int64_t>(1, channels / shape[2]);
    if (channels == 0) filter.DropForms();  // The sums are empty, and use none of the filter.
    Require(channels % shape[2] == 0 && shape[3] % result.groups == 0, "The depths of the input ",
            image, " and the filter ", shape, " do not divide into groups");
    result.geometry.output_channels = shape[3];
  }
  if ((result.IsDepthwise() || HasNarrowGroups(result)) && filter.dtype != DType::kFloat)
    filter = ToFloat(context, filter);
  result.filter = WeightsOf(context, filter, conv.precision);
  return result;
}

namespace {

// One convolution of a step, checked and ready to run.
struct Stage {
  Stage(const Context& context, const schema::Conv& schema, const Dims& image,
        schema::LayerOperands<Tensor> operands, bool reads_codes = false)
      : context(context),
        conv(ConvolutionOf(context, schema, image, *operands.weights)),
        epilogue_inputs(operands.epilogue),
        result(context, conv.geometry.OutputShape(), schema.epilogue, epilogue_inputs,
               reads_codes) {
    conv.epilogue = &result.epilogue();
    if (!schema.row_means || !conv.IsDepthwise() || result.empty() || result.enlarges()) return;
    Dims shape = result.shape();
    shape[2] = 1;
    row_means = Tensor::Allocate(context, DType::kFloat, shape);
    conv.row_means = row_means.as<float>();
  }

  void Run(const compute::Image& image, Outputs outputs) {
    if (result.empty()) return Finish(outputs);
    Inputs residual;
    for (Tensor& input : epilogue_inputs) {
      if (input.data == conv.epilogue->SoleResidual() && MayOverwriteResidual(conv))
        residual = {&input, 1};
    }
    Convolve(context, conv, image, result.Allocate(residual));
    Finish(outputs);
  }

  void Run(const Tensor& image, Outputs outputs) {
    Run({image.as<float>(), image.shape.back()}, outputs);
  }

  void Finish(Outputs outputs) {
    outputs[0] = result.Finish();
    if (outputs.size() == 1) return;
    outputs[1] = std::move(row_means);
    if (conv.row_means != nullptr) return;
    Make(schema::Reduce{schema::Reduce::Kind::kMean, -2, 1, true})(context, outputs.first(1),
                                                                   outputs.last(1));
  }

  const Context& context;
  compute::Convolution conv;
  Inputs epilogue_inputs;
  Result result;
  Tensor row_means;
};

// Any other convolution is rejected, and so left to the literal version.
void RunOnCodes(const Context& context, const schema::Conv& schema,
                const schema::ConvOperands<Tensor>& operands, Outputs outputs) {
  const Tensor& filter = *operands.layer.weights;
  const Tensor& image = operands.image;
  const bool is_packed = filter.dtype == DType::kPacked;
  Require(schema.parts == 1 && schema.prologue.empty() && filter.rank() == 4 &&
              image.shape[3] == filter.shape[2] &&
              (schema.kind == schema::Conv::Kind::kDepthwise ? !is_packed && filter.shape[3] == 1
                                                             : is_packed),
          "The filter ", filter.shape, " does not fit the codes ", image.shape);
  if (!is_packed) *operands.layer.weights = ToFloat(context, filter);
  Stage stage(context, schema, image.shape, operands.layer, true);
  Result& result = stage.result;
  const auto convolve = [&](const compute::Codes* codes, float* floats) {
    if (result.empty()) return;
    const compute::CodedEnds ends = {result.coded_residual(), codes};
    is_packed ? ConvolveCodes(context, stage.conv, *filter.as<compute::PackedMatrix>(),
                              CodesOf(image), ends, floats)
              : ConvolveCodesDepthwise(context, stage.conv, CodesOf(image), ends, floats);
  };
  if (schema.quantises && !result.enlarges()) {
    outputs[0] = AllocateCodes(context, result.shape(), schema.quantisation, operands.levels[0]);
    return convolve(&CodesOf(outputs[0]), nullptr);
  }
  convolve(nullptr, result.Allocate());
  stage.Finish(outputs);
  if (schema.quantises)
    outputs[0] = Quantised(context, outputs[0], schema.quantisation, operands.levels[0]);
}

void RunConv(const Context& context, const schema::Conv& conv, Inputs inputs, Outputs outputs) {
  const auto operands = OperandsOf(conv, inputs);
  if (operands.image.dtype == DType::kCodes) return RunOnCodes(context, conv, operands, outputs);
  Require(operands.layer.weights->dtype != DType::kPacked && !conv.quantises,
          "The image must be codes");
  const Dims shape = JoinedShape(operands.image, operands.more_parts);
  compute::Image image = JoinChannels(context, operands.image, operands.more_parts);
  Result prologue(context, shape, conv.prologue, operands.prologue);
  if (prologue.enlarges()) {
    if (!prologue.empty()) image.ReadAll(context, Product(shape), prologue.Allocate());
    const Tensor whole = prologue.Finish();
    return Stage(context, conv, whole.shape, operands.layer).Run(whole, outputs);
  }
  if (!conv.prologue.empty()) image.prologue = &prologue.epilogue();
  Stage(context, conv, shape, operands.layer).Run(image, outputs);
}

// Returns false if the stages should run one after another.
bool RunInBands(const Context& context, const schema::ConvChain& schema, const Tensor& image,
                std::span<const schema::LayerOperands<Tensor>> operands, Outputs outputs) {
  std::optional<Stage> stages[3];
  compute::ConvChain chain;
  const Dims* shape = &image.shape;
  Stage* last = nullptr;
  for (size_t i = 0; i < schema.stages.size(); ++i) {
    const schema::Conv& conv = schema.stages[i];
    last = &stages[i].emplace(context, conv, *shape, operands[i]);
    if (last->result.enlarges() || last->result.empty()) return false;
    shape = &last->result.shape();
    const bool depthwise = conv.kind == schema::Conv::Kind::kDepthwise;
    (depthwise ? chain.depthwise : i == 0 ? chain.expand : chain.project) = &last->conv;
  }
  const Launch strips = chain.depthwise != nullptr ? PlanBands(context, chain) : Launch();
  if (strips.tasks == 0) return false;
  ConvolveInBands(context, chain, strips, image.as<float>(), last->result.Allocate());
  last->Finish(outputs);
  return true;
}

// The pass leaves groups to TensorFlow wherever it can see them, so this is only plain, not fast.
void TransposeGroups(const Context& context, Geometry forward, int64_t groups, const Tensor& filter,
                     const Tensor& image, Result& result) {
  const auto part_of = [&](const Tensor& whole, int64_t group) {
    Selection part = Selection::All(whole.shape);
    part.offset = group * (part.shape[3] /= groups);
    return Select(context, whole, part, part.shape);
  };
  const int64_t channels = forward.input_channels;
  const int64_t pixels = Product(result.shape()) / channels;
  forward.input_channels /= groups;
  forward.output_channels /= groups;
  const Tensor own = Tensor::Allocate(context, DType::kFloat, {pixels, forward.input_channels});
  float* output = result.Allocate();
  for (int64_t group = 0; group < groups; ++group) {
    ConvolveTransposed(context, forward, WeightsOf(context, part_of(filter, group)),
                       compute::Epilogue::Nothing(), part_of(image, group).as<float>(),
                       own.as<float>());
    const int64_t first = group * forward.input_channels;
    result.epilogue().Apply(0, first, {own.as<float>(), forward.input_channels},
                            {output + first, channels, pixels, forward.input_channels});
  }
}

}  // namespace

Operator Make(const schema::Conv& conv) {
  return [conv](const Context& context, Inputs inputs, Outputs outputs) {
    RunConv(context, conv, inputs, outputs);
  };
}

Operator Make(const schema::ConvChain& chain) {
  return [chain](const Context& context, Inputs inputs, Outputs outputs) {
    const auto operands = OperandsOf(chain.stages, inputs);
    Tensor image = std::move(operands.input);
    if (RunInBands(context, chain, image, operands.members, outputs)) return;
    for (size_t i = 0; i < chain.stages.size(); ++i) {
      const bool last = i + 1 == chain.stages.size();
      Stage(context, chain.stages[i], image.shape, operands.members[i])
          .Run(image, last ? outputs : Outputs(&image, 1));
    }
  };
}

Operator Make(const schema::ConvTranspose& conv) {
  return [conv](const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& filter = inputs[1];
    const Tensor& image = inputs[2];
    CheckFilter(filter.shape);
    Dims shape = IntegersOf(inputs[0]);
    Require(inputs[0].rank() == 1 && (shape.size() == 4 || shape.size() == 2) && image.rank() == 4,
            "Cannot make an output of shape ", shape, " from an input of shape ", image.shape);
    if (shape.size() == 2) shape = {image.shape[0], shape[0], shape[1], filter.shape[2]};
    Require(std::all_of(shape.begin(), shape.end(), [](int64_t dim) { return dim >= 0; }),
            "The shape ", shape, " has a negative dimension");
    Geometry forward = GeometryOf(conv.window, shape, filter.shape[0], filter.shape[1]);
    forward.output_channels = filter.shape[3];
    const int64_t groups =
        filter.shape[2] > 0 ? std::max<int64_t>(1, shape[3] / filter.shape[2]) : 1;
    Require(shape[3] == groups * filter.shape[2] && filter.shape[3] % groups == 0 &&
                forward.OutputShape() == image.shape,
            "The input ", image.shape, " and the filter ", filter.shape,
            " do not give the output shape ", shape);

    Result result(context, shape, conv.epilogue, inputs.subspan(3));
    if (!result.empty() && groups > 1) {
      TransposeGroups(context, forward, groups, filter, image, result);
    } else if (!result.empty()) {
      ConvolveTransposed(context, forward, WeightsOf(context, filter), result.epilogue(),
                         image.as<float>(), result.Allocate());
    }
    outputs[0] = result.Finish();
  };
}

Operator Make(const schema::Pool& pool) {
  return [pool](const Context& context, Inputs inputs, Outputs outputs) {
    const auto operands = OperandsOf(pool, inputs);
    const Dims shape = JoinedShape(operands.image, operands.more_parts);
    const Geometry g = GeometryOf(pool.window, shape, pool.size[0], pool.size[1]);
    const auto zeros = pool.skips_pads ? schema::Window().pads : pool.window.pads;
    const compute::Pooling pooling = {
        g, pool.average, {-zeros[0], g.y.input + zeros[1]}, {-zeros[2], g.x.input + zeros[3]}};
    if (operands.image.dtype == DType::kCodes && pool.KeepsCodes()) {
      outputs[0] = AllocateCodesLike(context, g.OutputShape(), operands.image);
      if (outputs[0].size() > 0)
        PoolCodes(context, pooling, CodesOf(operands.image), CodesOf(outputs[0]).data);
      return;
    }
    const compute::Image image = JoinChannels(context, operands.image, operands.more_parts);
    Result result(context, g.OutputShape(), pool.epilogue, operands.epilogue);
    if (!result.empty())
      compute::Pool(context, pooling, result.epilogue(), image, result.Allocate());
    outputs[0] = result.Finish();
  };
}

}  // namespace zentf::steps
