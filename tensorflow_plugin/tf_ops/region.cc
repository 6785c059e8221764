// The one op that the graph pass leaves in a graph.
#include "tensorflow_plugin/executor/region.h"

#include "tensorflow_plugin/base/text.h"
#include "tensorflow_plugin/schema/codec.h"
#include "tensorflow_plugin/tf_ops/direct_call.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf::tf_ops {
namespace {

Operator MakeRegion(const tf::Attributes& attributes) {
  schema::Region decoded = schema::Decode(attributes.String(schema::kProgramAttr));
  const schema::Wiring wiring = decoded.wiring;
  const auto region = std::make_shared<executor::Region>(std::move(decoded), TensorFlowAsLender());
  return [region, wiring](const Context& context, Inputs inputs, Outputs outputs) {
    region->Run(context, inputs, outputs);
    if (wiring.mark == 0) return;
    if (const auto call = DirectCall::Find(wiring.mark)) call->Offer(region, wiring, inputs);
  };
}

}  // namespace

void RegisterRegion() {
  tf::RegisterOp({
      .name = schema::kRegionOp,
      .inputs = {StrCat("inputs: ", schema::kInputTypesAttr)},
      .outputs = {StrCat("outputs: ", schema::kOutputTypesAttr)},
      .attributes = {StrCat(schema::kInputTypesAttr, ": list(type) >= 0"),
                     StrCat(schema::kOutputTypesAttr, ": list(type) >= 0"),
                     StrCat(schema::kProgramAttr, ": string")},
  });
  RegisterKernel<MakeRegion>(schema::kRegionOp);
}

}  // namespace zentf::tf_ops
