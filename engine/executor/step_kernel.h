#pragma once

#include <optional>
#include <string>

#include "engine/base/error.h"
#include "engine/executor/trace.h"
#include "engine/schema/program.h"
#include "engine/steps/operator.h"

namespace zentf::executor {

// What a step does, apart from where its values lie.
struct StepKernel {
  explicit StepKernel(const schema::Step& step);

  // Calls `work` as this step: its errors name the node, and listeners get its time if `timed`.
  template <typename Work>
  void Do(const Context& context, bool timed, const Work& work) const {
    std::optional<StepTimer> timer;
    if (timed) [[unlikely]]
      timer.emplace();
    try {
      work();
    } catch (const OutOfRange& error) {
      throw OutOfRange(StrCat(node, ": ", error.what()));
    } catch (const InvalidArgument& error) {
      Reject(node, ": ", error.what());
    }
    if (timer) timer->Finish(context, node, op);
  }

  void Run(const Context& context, steps::Inputs inputs, steps::Outputs outputs, bool timed) const {
    Do(context, timed, [&] { run(context, inputs, outputs); });
    for (steps::Tensor& output : outputs) output.DropForms();
  }

  steps::Operator run;
  steps::Preparer prepare;  // May be empty.
  std::string node;
  size_t op;
  schema::Traits traits;
  bool sets_item;
};

}  // namespace zentf::executor
