// The one op that the graph pass leaves in a graph.
#include "engine/executor/region.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/text.h"
#include "engine/schema/codec.h"
#include "tensorflow_plugin/tf/buffer.h"
#include "tensorflow_plugin/tf_ops/direct_call.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf::tf_ops {
namespace {

// The type of the elements of each input that is a variable's handle. pass/splice.cc writes it.
constexpr const char* kTableTypesAttr = "table_types";
constexpr auto kHandleType = static_cast<DType>(20);

// Replaces the handles among a call's inputs by their variables' values, for as long as it lives.
class Tables {
 public:
  Tables(std::span<const tf::TF_DataType> dtypes, Inputs inputs) : variables_(dtypes.size()) {
    if (dtypes.empty()) return;
    inputs_.reserve(dtypes.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].dtype == kHandleType && inputs[i].size() > 0) inputs_.push_back(i);
    }
    Require(inputs_.size() == dtypes.size(), "The region's tables do not fit its inputs");
    std::vector<std::pair<const char*, size_t>> by_address(dtypes.size());
    for (size_t i = 0; i < dtypes.size(); ++i)
      by_address[i] = {
          variables_[i].emplace(RunningKernel(), HandleOf(inputs[inputs_[i]])).address(), i};
    std::ranges::sort(by_address);

    const char* last_address = nullptr;
    const Tensor* last = nullptr;
    for (const auto& [address, i] : by_address) {
      Tensor& input = inputs[inputs_[i]];
      if (last != nullptr && address == last_address) {
        Require(last->dtype == static_cast<DType>(dtypes[i]),
                "Trying to read variable with wrong dtype");
        input = *last;
      } else {
        Adopt(variables_[i]->Read(dtypes[i]), input);
      }
      last_address = address;
      last = &input;
    }
  }

  std::span<const size_t> inputs() const { return inputs_; }

 private:
  std::vector<std::optional<tf::VariableAccess>> variables_;
  std::vector<size_t> inputs_;
};

Operator MakeRegion(const tf::Attributes& attributes) {
  schema::Region decoded = schema::Decode(attributes.String(schema::kProgramAttr));
  const schema::Wiring wiring = decoded.wiring;
  const auto region = std::make_shared<executor::Region>(std::move(decoded), TensorFlowAsLender());
  const std::vector<tf::TF_DataType> table_types = attributes.Types(kTableTypesAttr);
  return [region, wiring, table_types](const Context& context, Inputs inputs, Outputs outputs) {
    const Tables tables(table_types, inputs);
    region->Run(context, inputs, outputs);
    if (wiring.mark == 0) return;
    if (const auto call = DirectCall::Find(wiring.mark))
      call->Offer(region, wiring, inputs, tables.inputs());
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
                     StrCat(schema::kProgramAttr, ": string"),
                     StrCat(kTableTypesAttr, ": list(type) >= 0 = []")},
  });
  RegisterKernel<MakeRegion>(schema::kRegionOp);
}

}  // namespace zentf::tf_ops
