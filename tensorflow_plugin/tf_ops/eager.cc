// With TF_ENABLE_ZENDNN_OPTS=1, TensorFlow renames an eager op X to _ZenX if that has a kernel. We
// cannot hand a call back, so each kernel takes whatever the op it replaces does. Nothing tells us
// which operands are weights, so none is cached.
#include <limits>
#include <numeric>
#include <string>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/settings.h"
#include "engine/executor/executable.h"
#include "engine/schema/verify.h"
#include "engine/steps/copy.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf::tf_ops {
namespace {

using steps::Selection;

// As a program, so that it is counted and profiled.
Operator OneStep(const char* name, schema::Operation operation, int32_t inputs) {
  schema::Step step = {name, std::move(operation), std::vector<int32_t>(inputs)};
  std::iota(step.inputs.begin(), step.inputs.end(), 0);
  const schema::Program program = {inputs, {step}, {inputs}};
  Verify(program);
  return [executable = executor::Executable(program)](const Context& context, Inputs arguments,
                                                      Outputs outputs) {
    executable.Run(context, {}, arguments, outputs);
  };
}

template <typename... Parts>
void RequireImplemented(bool condition, const Parts&... message) {
  if (!condition) throw Unimplemented(StrCat(message...));
}

// Runs `prepare` on the first input before `run`.
template <typename Prepare>
Operator After(Prepare prepare, const Operator& run) {
  return [prepare, run](const Context& context, Inputs inputs, Outputs outputs) {
    Require(inputs[0].rank() == 4, "The input must have rank 4, but its shape is ",
            inputs[0].shape);
    inputs[0] = prepare(context, inputs[0]);
    run(context, inputs, outputs);
  };
}

Dims Reordered(const Dims& values, const Dims& order) {
  Dims result;
  for (const int64_t axis : order) result.push_back(values[axis]);
  return result;
}

Tensor Transposed(const Context& context, const Tensor& tensor, const Dims& order) {
  const Dims shape = Reordered(tensor.shape, order);
  return Select(context, tensor, {shape, Reordered(StridesOf(tensor.shape), order)}, shape);
}

// The attributes of a convolution or a pooling, in the order of NHWC whatever the data format.
class WindowAttributes {
 public:
  explicit WindowAttributes(const tf::Attributes& attributes)
      : attributes_(attributes), channels_first_(attributes.String("data_format") == "NCHW") {}

  Dims PerAxis(const char* name) const {
    const Dims given = attributes_.Integers(name);
    Require(given.size() == 4 && *std::min_element(given.begin(), given.end()) > 0, name, " ",
            given, " must be four positive numbers");
    const Dims values = channels_first_ ? Reordered(given, {0, 2, 3, 1}) : given;
    RequireImplemented(values[0] == 1, name, " ", given,
                       " is not yet supported on the batch dimension");
    return values;
  }

  std::array<int64_t, 2> Spatial(const char* name) const {
    const Dims values = PerAxis(name);
    RequireImplemented(values[3] == 1, name, " must be 1 for the channels");
    return {values[1], values[2]};
  }

  // Without explicit padding.
  schema::Window Window() const {
    const Dims strides = PerAxis("strides");  // TensorFlow's pooling ignores that of the channels.
    return {.strides = {strides[1], strides[2]}, .same = attributes_.String("padding") == "SAME"};
  }

  std::array<int64_t, 4> ExplicitPads() const {
    const Dims given = attributes_.Integers("explicit_paddings");
    if (attributes_.String("padding") != "EXPLICIT") {
      Require(given.empty(), "explicit_paddings need the padding EXPLICIT");
      return {};
    }
    Require(given.size() == 8 && *std::min_element(given.begin(), given.end()) >= 0,
            "explicit_paddings ", given, " must be eight numbers, none negative");
    const Dims pads = channels_first_ ? Reordered(given, {0, 1, 4, 5, 6, 7, 2, 3}) : given;
    Require((pads[0] | pads[1] | pads[6] | pads[7]) == 0, "explicit_paddings ", given,
            " must be 0 for the batch and the channels");
    return {pads[2], pads[3], pads[4], pads[5]};
  }

  // `run` takes and gives NHWC.
  Operator InDataFormat(const Operator& run) const {
    if (!channels_first_) return run;
    return After([](const Context& context,
                    const Tensor& image) { return Transposed(context, image, {0, 2, 3, 1}); },
                 [run](const Context& context, Inputs inputs, Outputs outputs) {
                   run(context, inputs, outputs);
                   outputs[0] = Transposed(context, outputs[0], {0, 3, 1, 2});
                 });
  }

 private:
  const tf::Attributes& attributes_;
  bool channels_first_;
};

Operator MakeMatMul(const tf::Attributes& attributes) {
  schema::MatMul matmul;
  matmul.transpose_a = attributes.Bool("transpose_a");
  matmul.transpose_b = attributes.Bool("transpose_b");
  matmul.matrices_only = true;
  return OneStep("MatMul", matmul, 2);
}

Operator MakeSoftmax(const tf::Attributes& /*attributes*/) {
  return OneStep("Softmax", schema::Softmax(), 1);
}

// A convolution packs its filter, which costs more than all else on the single pixel of a
// squeeze-and-excite block. A product reads it in place.
Operator WithProductForPixels(const Operator& conv) {
  return [conv, product = OneStep("Conv2D", schema::MatMul(), 2)](const Context& context,
                                                                  Inputs inputs, Outputs outputs) {
    const Dims image = inputs[0].shape;
    const Dims filter = inputs[1].shape;
    if (image.size() != 4 || filter.size() != 4 || image != Dims{image[0], 1, 1, filter[2]} ||
        filter[0] != 1 || filter[1] != 1 || filter[2] == 0) {
      return conv(context, inputs, outputs);
    }
    inputs[0] = inputs[0].View({image[0], image[3]});
    inputs[1] = inputs[1].View({filter[2], filter[3]});
    product(context, inputs, outputs);
    outputs[0] = outputs[0].View({image[0], 1, 1, filter[3]});
  };
}

Operator MakeConv(const tf::Attributes& attributes) {
  const WindowAttributes window(attributes);
  schema::Conv conv;
  conv.window = window.Window();
  conv.window.strides = window.Spatial("strides");
  conv.window.dilations = window.Spatial("dilations");
  conv.window.pads = window.ExplicitPads();
  const Operator run = OneStep("Conv2D", conv, 2);
  const bool padded = conv.window.pads != decltype(conv.window.pads){};
  return window.InDataFormat(padded ? run : WithProductForPixels(run));
}

Operator MakeSpatialPool(const char* name, bool average, const WindowAttributes& window) {
  return OneStep(name, schema::Pool{average, window.Spatial("ksize"), window.Window(), {}}, 1);
}

Operator MakeAvgPool(const tf::Attributes& attributes) {
  const WindowAttributes window(attributes);
  return window.InDataFormat(MakeSpatialPool("AvgPool", true, window));
}

// Over groups of adjacent channels.
Operator MakeChannelMaxPool(const WindowAttributes& window) {
  const int64_t group = window.PerAxis("ksize")[3];
  RequireImplemented(
      window.PerAxis("ksize") == Dims{1, 1, 1, group},
      "MaxPool supports exactly one of pooling across depth or pooling across width and height");
  RequireImplemented(window.PerAxis("strides")[3] == group,
                     "Pooling across channels needs the depth window to equal the depth stride");
  const auto split = [group](const Context& /*context*/, const Tensor& image) {
    Dims shape = image.shape;
    RequireImplemented(
        shape[3] % group == 0,
        "Pooling across channels needs the depth window to evenly divide the input depth: ", group,
        " vs. ", shape);
    shape[3] /= group;
    shape.push_back(group);
    return image.View(shape);
  };
  return After(split, OneStep("MaxPool", schema::Reduce{schema::Reduce::Kind::kMax, -1}, 1));
}

// schema::Pool would pad with zeros, which can win the maximum.
Tensor PaddedWithLowest(const Context& context, const Tensor& image,
                        const std::array<int64_t, 4>& pads) {
  float lowest = std::numeric_limits<float>::lowest();
  Dims shape = image.shape;
  shape[1] += pads[0] + pads[1];
  shape[2] += pads[2] + pads[3];
  Tensor padded = steps::Expand(context, {DType::kFloat, {}, &lowest}, shape);
  const Dims strides = StridesOf(shape);
  Copy(context, image, Selection::All(image.shape), padded,
       {image.shape, strides, pads[0] * strides[1] + pads[2] * strides[2]});
  return padded;
}

Operator MakeMaxPool(const tf::Attributes& attributes) {
  const WindowAttributes window(attributes);
  if (window.PerAxis("ksize")[3] != 1) return window.InDataFormat(MakeChannelMaxPool(window));
  Operator pool = MakeSpatialPool("MaxPool", false, window);
  if (const auto pads = window.ExplicitPads(); pads != decltype(pads){}) {
    const auto [height, width] = window.Spatial("ksize");
    Require(std::max(pads[0], pads[1]) < height && std::max(pads[2], pads[3]) < width,
            "The padding needs to be smaller than the window size");
    pool = After([pads](const Context& context,
                        const Tensor& image) { return PaddedWithLowest(context, image, pads); },
                 pool);
  }
  return window.InDataFormat(pool);
}

template <KernelFactory kFactory>
void Replace(Feature feature, const char* op, std::vector<std::string> inputs,
             std::vector<std::string> attributes) {
  if (!Enabled(feature)) return;
  // TensorFlow adds all but T when it renames the op. They mean nothing to us.
  attributes.insert(attributes.end(),
                    {"T: {float}", "is_eager: bool = false", "reorder_before: bool = false",
                     "reorder_after: bool = false", "in_links: int = 1", "out_links: int = 1",
                     "reset: bool = false"});
  const std::string name = StrCat("_Zen", op);
  tf::RegisterOp({name, std::move(inputs), {"output: T"}, std::move(attributes)});
  RegisterKernel<kFactory>(name.c_str(), DType::kFloat);
}

}  // namespace

void RegisterEagerKernels() {
  const std::string size = "ksize: list(int) >= 4";
  const std::string strides = "strides: list(int)";
  const std::string padding = "padding: {'SAME', 'VALID', 'EXPLICIT'}";
  const std::string pads = "explicit_paddings: list(int) = []";
  const std::string format = "data_format: {'NHWC', 'NCHW'} = 'NHWC'";
  Replace<MakeMatMul>(Feature::kMatMul, "MatMul", {"a: T", "b: T"},
                      {"transpose_a: bool = false", "transpose_b: bool = false",
                       "grad_a: bool = false", "grad_b: bool = false"});
  Replace<MakeConv>(Feature::kConv, "Conv2D", {"input: T", "filter: T"},
                    {strides, padding, pads, format, "dilations: list(int) = [1, 1, 1, 1]",
                     "use_cudnn_on_gpu: bool = true"});
  Replace<MakeSoftmax>(Feature::kSoftmax, "Softmax", {"logits: T"}, {});
  Replace<MakeMaxPool>(Feature::kPool, "MaxPool", {"input: T"},
                       {size, strides, padding, pads, format});
  Replace<MakeAvgPool>(Feature::kPool, "AvgPool", {"value: T"},
                       {size, strides, "padding: {'SAME', 'VALID'}", format});
}

}  // namespace zentf::tf_ops
