// What comes before and after a vision network: resizing, crops and the suppression of boxes.
#include <algorithm>
#include <limits>

#include "tensorflow_plugin/lowering/stock_ops.h"

namespace zentf::lowering {
namespace {

using namespace graphdef;
using namespace ir;

// Bytes stay as they are. Interpolation gives float32, whatever it is given.
Values WithPixelsFirst(Call& call) {
  call.NeedFeature(Feature::kResize);
  Values inputs = call.inputs;
  const Values* cast = Match(inputs[0], Opcode::kCopy);
  if (cast && (*cast)[0]->dtype == DType::kUInt8) inputs[0] = (*cast)[0];
  if (inputs[0]->dtype != DType::kUInt8) inputs[0] = call.Float(0);
  call.narrow = DType::kFloat;
  return inputs;
}

template <typename Operation>
Value AddOnGrid(Call& call, Operation operation) {
  operation.align_corners = call.node.Bool("align_corners");
  operation.half_pixel_centers = call.node.Bool("half_pixel_centers");
  Need(!operation.align_corners || !operation.half_pixel_centers, Code::kMalformed,
       "its options exclude each other");
  Need(call.inputs[1]->dtype == DType::kInt32, kMalformed);
  return call.builder.Add(operation, WithPixelsFirst(call));
}

Values Bilinear(Call& call) { return {AddOnGrid(call, schema::Resize())}; }

Values Nearest(Call& call) {
  const DType dtype = call.inputs[0]->dtype;
  const Value result = AddOnGrid(call, schema::Resize{.nearest = true, .epilogue = {}});
  if (dtype == DType::kUInt8) return {call.builder.Cast(result, dtype)};
  call.narrow = dtype;
  return {result};
}

template <schema::Resample::Kind kKind>
Values Resample(Call& call) {
  return {AddOnGrid(call, schema::Resample{kKind})};
}

Values ScaleAndTranslate(Call& call) {
  const auto* name =
      std::ranges::find(kSamplingKernelNames, call.node.String("kernel_type", "lanczos3"));
  Need(name != std::end(kSamplingKernelNames), Code::kAttribute, "we do not know its kernel_type");
  return {AddOnGrid(
      call, schema::Resample{.kind = schema::Resample::Kind::kScaleAndTranslate,
                             .kernel = static_cast<SamplingKernel>(name - kSamplingKernelNames),
                             .antialias = call.node.Bool("antialias", true)})};
}

Values CropAndResize(Call& call) {
  const std::string_view method = call.node.String("method", "bilinear");
  Need(method == "bilinear" || method == "nearest", kMalformed);
  const schema::Crop crop = {method == "nearest", call.node.Float("extrapolation_value", 0)};
  return {call.builder.Add(crop, WithPixelsFirst(call))};
}

void NeedFloat32Boxes(const Call& call) {
  Need(std::ranges::none_of(call.inputs, [](Value input) { return IsNarrowFloat(input->dtype); }),
       Code::kRounding, "its boxes, scores or thresholds are not float32");
}

// Each version of the op has added an input, or an output.
Values NonMaxSuppression(Call& call) {
  NeedFloat32Boxes(call);
  Values inputs = call.inputs;
  const float defaults[] = {call.node.Float("iou_threshold", 0.5F),
                            std::numeric_limits<float>::lowest(), 0};
  while (inputs.size() < 6) inputs.push_back(call.builder.Scalar(defaults[inputs.size() - 3]));
  Values outputs = OutputsOf(
      call.builder.Add(schema::Suppress{call.node.Bool("pad_to_max_output_size")}, inputs, 3));
  if (call.node.op == "NonMaxSuppressionV5") return outputs;
  return call.node.op == "NonMaxSuppressionV4" ? Values{outputs[0], outputs[2]}
                                               : Values{outputs[0]};
}

Values CombinedNonMaxSuppression(Call& call) {
  NeedFloat32Boxes(call);
  const schema::SuppressByClass suppress = {call.node.Bool("pad_per_class"),
                                            call.node.Bool("clip_boxes", true)};
  return OutputsOf(call.builder.Add(suppress, call.inputs, 4));
}

constexpr StockOp kImageOps[] = {
    {"ResizeBilinear", 2, Bilinear},
    {"ResizeNearestNeighbor", 2, Nearest},
    {"ResizeBicubic", 2, Resample<schema::Resample::Kind::kBicubic>},
    {"ResizeArea", 2, Resample<schema::Resample::Kind::kArea>},
    {"ScaleAndTranslate", 4, ScaleAndTranslate},
    {"CropAndResize", 4, CropAndResize},
    {"NonMaxSuppression", 3, NonMaxSuppression},
    {"NonMaxSuppressionV2", 4, NonMaxSuppression},
    {"NonMaxSuppressionV3", 5, NonMaxSuppression},
    {"NonMaxSuppressionV4", 5, NonMaxSuppression},
    {"NonMaxSuppressionV5", 6, NonMaxSuppression},
    {"CombinedNonMaxSuppression", 6, CombinedNonMaxSuppression},
};

}  // namespace

std::span<const StockOp> ImageOps() { return kImageOps; }

}  // namespace zentf::lowering
