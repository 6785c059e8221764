#include "engine/steps/epilogue.h"

#include <algorithm>
#include <utility>

#include "engine/steps/codes.h"

namespace zentf::steps {
namespace {

// The one input that is codes, if the epilogue only adds it, in registers. All the other inputs are
// converted to floats, and so is that one if not.
const compute::Codes* KeepCodedResidual(const Context& context, const Dims& shape,
                                        const Formula& formula, Inputs inputs) {
  const auto codes = std::ranges::find(inputs, DType::kCodes, &Tensor::dtype);
  if (codes == inputs.end() || codes->shape != shape) return nullptr;
  for (Tensor& input : inputs) {
    if (&input != &*codes && input.dtype != DType::kFloat) input = ToFloat(context, input);
  }
  const SmallVector<compute::View> views = ViewsOf(&shape, inputs);
  const bool only_adds = compute::ShapeOf(formula, views) == shape &&
                         compute::Epilogue(formula, views).SoleResidual() == codes->data;
  return only_adds ? &CodesOf(*codes) : nullptr;
}

}  // namespace

bool AreFloats(Tensors tensors) {
  return std::ranges::all_of(tensors,
                             [](const Tensor& each) { return each.dtype == DType::kFloat; });
}

SmallVector<compute::View> ViewsOf(const Dims* first_shape, Tensors floats) {
  SmallVector<compute::View> views;
  if (first_shape != nullptr) views.push_back({nullptr, first_shape});
  for (const Tensor& input : floats) views.push_back({input.as<float>(), &input.shape});
  return views;
}

SmallVector<compute::View> ViewsOf(const Context& context, const Dims* first_shape, Inputs inputs) {
  for (Tensor& input : inputs) {
    if (input.dtype != DType::kFloat) input = ToFloat(context, input);
  }
  return ViewsOf(first_shape, inputs);
}

Tensor ReuseOrAllocate(const Context& context, const Dims& shape, Inputs inputs) {
  for (Tensor& input : inputs) {
    if (input.shape == shape && input.MakeWritable()) return input.View(shape);
  }
  return Tensor::Allocate(context, DType::kFloat, shape);
}

Result::Result(const Context& context, const Dims& shape, const Formula& epilogue,
               Inputs epilogue_inputs, bool adds_codes)
    : context_(context),
      shape_(shape),
      formula_(epilogue),
      coded_residual_(adds_codes ? KeepCodedResidual(context, shape, epilogue, epilogue_inputs)
                                 : nullptr),
      views_(coded_residual_ != nullptr ? ViewsOf(&shape_, epilogue_inputs)
                                        : ViewsOf(context, &shape_, epilogue_inputs)),
      final_shape_(compute::ShapeOf(epilogue, views_)),
      epilogue_(enlarges() ? compute::Epilogue() : compute::Epilogue(epilogue, views_)) {}

float* Result::Allocate(Inputs overwritable) {
  raw_ = ReuseOrAllocate(context_, shape_, overwritable);
  return raw_.as<float>();
}

Tensor Result::Finish() {
  if (raw_.data == nullptr) Allocate();
  if (!enlarges()) return std::move(raw_);
  Tensor enlarged = Tensor::Allocate(context_, DType::kFloat, final_shape_);
  views_[0].data = raw_.as<float>();
  compute::Evaluate(context_, formula_, views_, final_shape_, enlarged.as<float>());
  return enlarged;
}

Operator Make(const schema::Elementwise& elementwise) {
  const Instruction copy = {Opcode::kCopy, {Operand::Input(0)}};
  const Formula formula = elementwise.formula.empty() ? Formula{copy} : elementwise.formula;
  return [formula](const Context& context, Inputs inputs, Outputs outputs) {
    const SmallVector<compute::View> views = ViewsOf(context, nullptr, inputs);
    outputs[0] = ReuseOrAllocate(context, compute::ShapeOf(formula, views), inputs);
    compute::Evaluate(context, formula, views, outputs[0].shape, outputs[0].as<float>());
  };
}

Preparer MakePreparer(const schema::Elementwise& elementwise) {
  return [formula = elementwise.formula](const Context& context, const Places& places) -> Action {
    const Tensor& output = places.outputs[0];
    if (!AreFloats(places.inputs) || formula.empty() || output.size() == 0) return nullptr;
    const compute::Interpreter interpreter(formula, ViewsOf(nullptr, places.inputs), output.shape);
    return [passes = interpreter.Record(context, output.as<float>())](const Context& /*context*/) {
      passes.Run();
    };
  };
}

}  // namespace zentf::steps
