#include "engine/compiler/graph.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/refusal.h"
#include "engine/base/settings.h"
#include "engine/rules/phases.h"
#include "engine/schema/verify.h"

namespace zentf::compiler {
namespace {

using namespace ir;

void NeedWellFormed(const schema::Operation& operation, size_t inputs, int outputs) {
  schema::Program alone = {static_cast<int32_t>(inputs), {{{}, operation, {}, outputs}}, {}};
  alone.steps[0].inputs.resize(inputs);
  try {
    schema::Verify(alone);
  } catch (const InvalidArgument& fault) {
    throw Refusal(Code::kMalformed, fault.what());
  }
}

// These read their first input as float32 without asking, and may pack the others.
bool TakesOnlyFloats(const schema::Operation& operation) {
  const auto is_one_of = [&]<typename... Kinds>(const Kinds&...) {
    return (std::holds_alternative<Kinds>(operation) || ...);
  };
  using namespace schema;
  return is_one_of(MatMul(), Conv(), Conv3D(), Pool(), Pool3D(), Softmax(), Reduce(), Norm(),
                   GroupNorm(), Span());
}

}  // namespace

Options Options::FromEnvironment() { return FromEnvironment(GetSettings().precision, true); }

Options Options::FromEnvironment(const Precision& precision, bool optimise) {
  const Isa isa = ActiveIsa();
  const int lanes = isa >= Isa::kAvx512 ? 16 : isa == Isa::kAvx2 ? 8 : 4;
  return {.precision = precision,
          .disabled = GetSettings().disabled,
          .optimise = optimise,
          .byte_speed_up = IntegerSpeedUpsOf(lanes, lanes == 16 && GetCpu().vnni).bytes};
}

Graph::Graph(const Options& options) : options_(options) {
  Disable(options.disabled);
  set_byte_speed_up(options.byte_speed_up);
  if (!options.optimise) StopSpeculating();
}

Value Graph::Input(DType dtype, const std::vector<Size>& sizes, const Axes& order) {
  return Declare(dtype, sizes, order, Origin::kData);
}

Value Graph::Weight(DType dtype, const std::vector<Size>& sizes, const Axes& order) {
  return Declare(dtype, sizes, order, Origin::kWeights);
}

// The input is the tensor as it lies in memory. The front end sees a transpose of that.
Value Graph::Declare(DType dtype, const std::vector<Size>& sizes, const Axes& order,
                     Origin origin) {
  const Axes plain = IdentityPermutation(static_cast<int>(sizes.size()));
  Need(IsPlain(dtype), kUnhandledType);
  Need(order.empty() || std::ranges::is_permutation(order, plain), kMalformed);
  const Axes& in_memory = order.empty() ? plain : order;
  Shape shape;
  for (const int32_t axis : in_memory) {
    const int64_t* fixed = std::get_if<int64_t>(&sizes[axis]);
    shape.push_back(fixed != nullptr ? *fixed : Dim::Unknown());
  }
  const Value input = AddInput({dtype, shape}, origin);
  Axes as_declared(sizes.size());
  for (int32_t place = 0; place < std::ssize(sizes); ++place) {
    as_declared[in_memory[place]] = place;
    if (const auto* name = std::get_if<std::string>(&sizes[in_memory[place]]))
      (*input->shape)[place] = named_sizes_.emplace(*name, input->dim(place)).first->second;
  }
  parameters_.push_back({input, order});
  return Transpose(input, as_declared);
}

Dim Graph::SizeNamed(const std::string& name) const {
  const auto found = named_sizes_.find(name);
  Need(found != named_sizes_.end(), Code::kMalformed, StrCat("no input has a size named ", name));
  return found->second;
}

Value Graph::Add(schema::Operation operation, Values inputs, int outputs) {
  NeedWellFormed(operation, inputs.size(), outputs);
  Need(rules::FirstPhaseOf(operation) == rules::Phase::kCanonicalise, Code::kMalformed,
       "it is fused, which only the rules may do");
  const auto is_floating = [](Value input) { return IsFloating(input->dtype); };
  Need(!TakesOnlyFloats(operation) ||
           (inputs[0]->dtype == DType::kFloat && std::ranges::all_of(inputs, is_floating)),
       kUnhandledType);
  std::visit(
      [&](auto& each) {
        if constexpr (requires { each.precision; }) {
          const Precision own = std::exchange(each.precision, options_.precision);
          each.precision.bfloat16 |= own.bfloat16;
          each.precision.integers |= own.integers;
        }
      },
      operation);
  return Builder::Add(std::move(operation), std::move(inputs), outputs);
}

}  // namespace zentf::compiler
