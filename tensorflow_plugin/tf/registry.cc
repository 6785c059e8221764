#include "tensorflow_plugin/tf/registry.h"

#include "tensorflow_plugin/tf/api.h"
#include "tensorflow_plugin/tf/status.h"

namespace zentf::tf {

void RegisterOp(const OpDefinition& op) {
  TF_OpDefinitionBuilder* builder = TF_NewOpDefinitionBuilder(op.name.c_str());
  for (const std::string& spec : op.inputs) TF_OpDefinitionBuilderAddInput(builder, spec.c_str());
  for (const std::string& spec : op.outputs) TF_OpDefinitionBuilderAddOutput(builder, spec.c_str());
  for (const std::string& spec : op.attributes) {
    TF_OpDefinitionBuilderAddAttr(builder, spec.c_str());
  }
  TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, TF_ShapeInferenceContextSetUnknownShape);
  const Status status;
  TF_RegisterOpDefinition(builder, status.get());
  status.ThrowIfFailed();
}

std::string Attributes::String(const char* name) const {
  const Status status;
  int32_t count = 0;
  int32_t bytes = 0;
  TF_OpKernelConstruction_GetAttrSize(construction_, name, &count, &bytes, status.get());
  status.ThrowIfFailed();
  std::string value(bytes, '\0');
  TF_OpKernelConstruction_GetAttrString(construction_, name, value.data(), bytes, status.get());
  status.ThrowIfFailed();
  return value;
}

}  // namespace zentf::tf
