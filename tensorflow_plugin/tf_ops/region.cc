// The one op that the graph pass leaves in a graph.
#include "tensorflow_plugin/base/text.h"
#include "tensorflow_plugin/executor/shards.h"
#include "tensorflow_plugin/executor/trace.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf::tf_ops {
namespace {

Operator MakeRegion(const tf::Attributes& attributes) {
  const Operator program =
      executor::MakeSharded(schema::Decode(attributes.String(schema::kProgramAttr)));
  return [program](Inputs inputs, Outputs outputs) {
    executor::CountCalls(executor::kRegionOpIndex, 1);
    program(inputs, outputs);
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
