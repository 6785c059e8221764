#include <algorithm>
#include <vector>

#include "engine/base/error.h"
#include "engine/executor/executable.h"

namespace zentf::executor {

Operator Make(const schema::Branch& branch) {
  return [if_false = Executable(branch.if_false), if_true = Executable(branch.if_true)](
             const Context& context, Inputs inputs, Outputs outputs) {
    const Tensor& condition = inputs[0];
    Require(condition.dtype == DType::kBool && condition.rank() == 0,
            "The second input must be a scalar, but it has shape ", condition.shape);
    const Executable& arm = *condition.as<uint8_t>() != 0 ? if_true : if_false;
    std::vector<Tensor> frame(arm.frame_size());
    std::move(inputs.begin() + 1, inputs.end(), frame.begin());
    std::ranges::move(arm.RunInFrame(context, Binding(), frame), outputs.begin());
    arm.CountRuns(context, 1);
  };
}

}  // namespace zentf::executor
