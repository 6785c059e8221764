// The one op that the graph pass leaves in a graph.
#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/text.h"
#include "engine/executor/model.h"
#include "engine/schema/codec.h"
#include "tensorflow_plugin/tf/buffer.h"
#include "tensorflow_plugin/tf_ops/direct_call.h"
#include "tensorflow_plugin/tf_ops/kernel.h"
#include "tensorflow_plugin/tf_ops/states.h"

namespace zentf::tf_ops {
namespace {

constexpr auto kHandleType = static_cast<DType>(20);

// The variables whose handles a call brings, for as long as it lives. It replaces the tables'
// handles by their values, and takes the states that can be written in place.
class Variables {
 public:
  Variables(std::span<const tf::TF_DataType> table_types, std::span<const schema::State> states,
            Inputs inputs, Inputs state_handles)
      : variables_(table_types.size() + states.size()) {
    if (variables_.empty()) return;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (IsHandle(inputs[i])) tables_.push_back(i);
    }
    Require(tables_.size() == table_types.size() && std::ranges::all_of(state_handles, IsHandle),
            "The region's variables do not fit its inputs");
    std::vector<std::pair<const char*, size_t>> by_address;  // The tables' numbers come first.
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Tensor& handle =
          i < tables_.size() ? inputs[tables_[i]] : state_handles[i - tables_.size()];
      by_address.emplace_back(variables_[i].emplace(RunningKernel(), HandleOf(handle)).address(),
                              i);
    }
    std::ranges::sort(by_address);

    const char* last_address = nullptr;
    const Tensor* last = nullptr;
    for (const auto& [address, i] : by_address) {
      const bool is_repeated = std::exchange(last_address, address) == address;
      if (i >= tables_.size()) {
        const schema::State state = states[i - tables_.size()];
        if (!is_repeated) written_.TryToTake(address, state, inputs[state.input]);
        continue;
      }
      Tensor& input = inputs[tables_[i]];
      if (is_repeated && last != nullptr) {
        Require(last->dtype == static_cast<DType>(table_types[i]),
                "Trying to read variable with wrong dtype");
        input = *last;
      } else {
        Adopt(variables_[i]->Read(table_types[i]), input);
      }
      last = &input;
    }
  }

  std::span<const size_t> tables() const { return tables_; }
  const WrittenVariables& written() const { return written_; }

 private:
  static bool IsHandle(const Tensor& input) {
    return input.dtype == kHandleType && input.size() > 0;
  }

  std::vector<std::optional<tf::VariableAccess>> variables_;
  std::vector<size_t> tables_;
  WrittenVariables written_;
};

// Those whose magnitudes a step would use, directly or in a slice or another shape.
std::vector<int32_t> InputsThatMayBeCaches(const schema::Program& program) {
  std::vector<int32_t> origins(program.inputs);  // For each value, the input behind it, or -1.
  std::iota(origins.begin(), origins.end(), 0);
  std::set<int32_t> inputs;
  for (const schema::Step& step : program.steps) {
    const auto is = [&]<typename Operation>(const Operation&) {
      return std::holds_alternative<Operation>(step.operation);
    };
    if (is(schema::Attention())) inputs.insert({origins[step.inputs[1]], origins[step.inputs[2]]});
    if (is(schema::Update()) || is(schema::Scatter())) inputs.insert(origins[step.inputs[0]]);
    const int32_t origin =
        is(schema::Layout()) || is(schema::StridedSlice()) ? origins[step.inputs[0]] : -1;
    origins.insert(origins.end(), step.outputs, origin);
  }
  inputs.erase(-1);
  return {inputs.begin(), inputs.end()};
}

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

class Region {
 public:
  explicit Region(const tf::Attributes& attributes)
      : table_types_(attributes.Types(region_op::kTableTypesAttr)) {
    schema::Module module = schema::Decode(attributes.String(region_op::kProgramAttr));
    wiring_ = WiringOf(attributes, module.versions[0].program);
    caches_ = InputsThatMayBeCaches(module.versions[0].program);
    for (const int64_t state : attributes.Integers(region_op::kInPlaceAttr)) {
      Require(state >= 0 && state < std::ssize(module.states), "The region has no such state");
      in_place_.push_back(module.states[state]);
    }
    inputs_ = module.versions[0].program.inputs;
    model_ = std::make_shared<executor::Model>(std::move(module), TensorFlowMemory());
  }

  void Run(const Context& context, Inputs all, Outputs outputs) {
    Require(all.size() == inputs_ + in_place_.size(), "The program does not fit its inputs");
    const Inputs inputs = all.first(inputs_);
    const Variables variables(table_types_, in_place_, inputs, all.subspan(inputs_));
    for (const int32_t input : caches_) KnownBuffers::Recall(inputs[input]);
    model_->Run(context, inputs, outputs, variables.written().states());
    variables.written().Remember(outputs, known_buffers_);
    if (wiring_.mark == 0) return;
    if (const auto call = DirectCall::Find(wiring_.mark))
      call->Offer(model_, wiring_, inputs, variables.tables());
  }

 private:
  const std::vector<tf::TF_DataType> table_types_;
  region_op::Wiring wiring_;
  std::vector<int32_t> caches_;
  std::vector<schema::State> in_place_;
  size_t inputs_ = 0;
  std::shared_ptr<executor::Model> model_;
  KnownBuffers known_buffers_;
};

Operator MakeRegion(const tf::Attributes& attributes) {
  return [region = std::make_shared<Region>(attributes)](const Context& context, Inputs inputs,
                                                         Outputs outputs) {
    region->Run(context, inputs, outputs);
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
                     StrCat(region_op::kInPlaceAttr, ": list(int) >= 0 = []"),
                     StrCat(region_op::kMarkAttr, ": int = 0"),
                     StrCat(region_op::kFeedsAttr, ": list(int) >= 0 = []"),
                     StrCat(region_op::kResultsAttr, ": list(int) >= 0 = []")},
  });
  RegisterKernel<MakeRegion>(region_op::kName);
}

}  // namespace zentf::tf_ops
