#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tensorflow_plugin/base/error.h"
#include "tensorflow_plugin/executor/executable.h"
#include "tensorflow_plugin/steps/operator.h"

namespace zentf::executor {
namespace {

// Every caller of a model shares its weights, so counting references to them at each iteration
// would bounce one cache line between the cores. This gives `weights` a count of its own.
void CountPrivately(Tensor& weights) {
  const auto holder = std::make_shared<Tensor>(weights);
  weights.owner = {holder, holder->owner.get()};
  weights.forms = {holder, holder->forms.get()};
  weights.ours = false;
}

class Loop {
 public:
  explicit Loop(const schema::Loop& loop)
      : condition_(loop.condition, 0),
        body_(loop.body, static_cast<int>(loop.body.results.size())) {
    Require(condition_.inputs() == body_.inputs() && condition_.outputs() == 1 &&
                body_.outputs() <= body_.inputs(),
            "The loop's condition and body do not fit each other");
  }

  // The condition and the body share one frame, which starts with the state and the invariants.
  void operator()(Inputs inputs, Outputs outputs) const {
    Require(std::ssize(inputs) == body_.inputs() && std::ssize(outputs) == body_.outputs(),
            "The loop does not fit its inputs and outputs");
    std::vector<Tensor> frame(std::max(condition_.frame_size(), body_.frame_size()));
    std::move(inputs.begin(), inputs.end(), frame.begin());
    for (size_t i = outputs.size(); i < inputs.size(); ++i) {
      if (frame[i].forms != nullptr) CountPrivately(frame[i]);
    }
    uint64_t iterations = 0;
    for (; Continues(frame); ++iterations) {
      const Outputs next = body_.RunInFrame(frame);
      std::move(next.begin(), next.end(), frame.begin());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = std::move(frame[i]);
      outputs[i].forms.reset();
    }
    condition_.CountRuns(iterations + 1);
    body_.CountRuns(iterations);
  }

 private:
  bool Continues(std::span<Tensor> frame) const {
    const Tensor verdict = std::move(condition_.RunInFrame(frame)[0]);
    Require(verdict.dtype == DType::kBool && verdict.rank() == 0,
            "The loop's condition must be a scalar bool, but it has shape ", verdict.shape);
    return *verdict.as<uint8_t>() != 0;
  }

  Executable condition_;
  Executable body_;
};

}  // namespace

Operator Make(const schema::Loop& loop) { return Loop(loop); }

}  // namespace zentf::executor
