#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/executor/executable.h"
#include "tensorflow_plugin/steps/operator.h"

namespace zentf::executor {
namespace {

class Loop {
 public:
  explicit Loop(const schema::Loop& loop)
      : condition_(loop.condition, 0),
        body_(loop.body, static_cast<int>(loop.body.results.size())) {}

  // The condition and the body share one frame, which starts with the state and the invariants.
  void operator()(const Context& context, Inputs inputs, Outputs outputs) const {
    std::vector<Tensor> frame(std::max(condition_.frame_size(), body_.frame_size()));
    std::move(inputs.begin(), inputs.end(), frame.begin());
    uint64_t iterations = 0;
    for (; Continues(context, frame); ++iterations) {
      const Outputs next = body_.RunInFrame(context, no_weights_, frame);
      std::move(next.begin(), next.end(), frame.begin());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = std::move(frame[i]);
      outputs[i].forms = nullptr;
    }
    condition_.CountRuns(iterations + 1);
    body_.CountRuns(iterations);
  }

 private:
  bool Continues(const Context& context, std::span<Tensor> frame) const {
    const Tensor verdict = std::move(condition_.RunInFrame(context, no_weights_, frame)[0]);
    Require(verdict.dtype == DType::kBool && verdict.rank() == 0,
            "The loop's condition must be a scalar bool, but it has shape ", verdict.shape);
    return *verdict.as<uint8_t>() != 0;
  }

  Executable condition_;
  Executable body_;
  Binding no_weights_;
};

}  // namespace

Operator Make(const schema::Loop& loop) { return Loop(loop); }

}  // namespace zentf::executor
