// The one op that the graph pass leaves in a graph.
#include <algorithm>
#include <optional>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/text.h"
#include "engine/executor/model.h"
#include "engine/schema/codec.h"
#include "tensorflow_plugin/tf/buffer.h"
#include "tensorflow_plugin/tf_ops/direct_call.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf::tf_ops {
namespace {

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

region_op::Wiring WiringOf(const tf::Attributes& attributes, const schema::Program& program) {
  region_op::Wiring wiring = {attributes.Integer(region_op::kMarkAttr)};
  if (wiring.mark == 0) return wiring;
  constexpr std::string_view kMisfit = "The region's wiring does not fit its program";
  const Dims feeds = attributes.Integers(region_op::kFeedsAttr);
  Require(std::ssize(feeds) == 2 * int64_t{program.inputs}, kMisfit);
  for (size_t i = 0; i < feeds.size(); i += 2) {
    const region_op::Feed feed = {static_cast<region_op::Feed::Kind>(feeds[i]),
                                  static_cast<int32_t>(feeds[i + 1])};
    Require(feed.kind <= region_op::Feed::Kind::kConstant && feed.index >= 0, kMisfit);
    wiring.feeds.push_back(feed);
  }
  for (const int64_t result : attributes.Integers(region_op::kResultsAttr)) {
    Require(result >= 0 && result < program.outputs(), kMisfit);
    wiring.results.push_back(static_cast<int32_t>(result));
  }
  return wiring;
}

Operator MakeRegion(const tf::Attributes& attributes) {
  schema::Module decoded = schema::Decode(attributes.String(region_op::kProgramAttr));
  const region_op::Wiring wiring = WiringOf(attributes, decoded.versions[0].program);
  const auto region = std::make_shared<executor::Model>(std::move(decoded), TensorFlowMemory());
  const std::vector<tf::TF_DataType> table_types = attributes.Types(region_op::kTableTypesAttr);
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
      .name = region_op::kName,
      .inputs = {StrCat("inputs: ", region_op::kInputTypesAttr)},
      .outputs = {StrCat("outputs: ", region_op::kOutputTypesAttr)},
      .attributes = {StrCat(region_op::kInputTypesAttr, ": list(type) >= 0"),
                     StrCat(region_op::kOutputTypesAttr, ": list(type) >= 0"),
                     StrCat(region_op::kProgramAttr, ": string"),
                     StrCat(region_op::kTableTypesAttr, ": list(type) >= 0 = []"),
                     StrCat(region_op::kMarkAttr, ": int = 0"),
                     StrCat(region_op::kFeedsAttr, ": list(int) >= 0 = []"),
                     StrCat(region_op::kResultsAttr, ": list(int) >= 0 = []")},
  });
  RegisterKernel<MakeRegion>(region_op::kName);
}

}  // namespace zentf::tf_ops
