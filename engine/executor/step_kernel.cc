#include "engine/executor/step_kernel.h"

#include <variant>

#include "engine/executor/executable.h"

namespace zentf::executor {

StepKernel::StepKernel(const schema::Step& step)
    : run(MakeOperator(step.operation)),
      prepare(
          std::visit([](const auto& each) { return steps::MakePreparer(each); }, step.operation)),
      node(step.name),
      op(step.operation.index()),
      traits(TraitsOf(step.operation)) {
  const auto* list = std::get_if<schema::List>(&step.operation);
  sets_item = list != nullptr && list->kind == schema::List::Kind::kSetItem;
}

}  // namespace zentf::executor
