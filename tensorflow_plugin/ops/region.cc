// The one op that the graph pass leaves in a graph.
#include "tensorflow_plugin/base/text.h"
#include "tensorflow_plugin/ops/kernel.h"
#include "tensorflow_plugin/ops/shards.h"
#include "tensorflow_plugin/ops/trace.h"

namespace zentf::ops {
namespace {

Operator MakeRegion(const tf::Attributes& attributes) {
  const Operator program = MakeSharded(schema::Decode(attributes.String(schema::kProgramAttr)));
  return [program](Inputs inputs, Outputs outputs) {
    CountCalls(kRegionOpIndex, 1);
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

}  // namespace zentf::ops
