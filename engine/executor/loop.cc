#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/settings.h"
#include "engine/executor/executable.h"
#include "engine/executor/replay.h"
#include "engine/steps/operator.h"

namespace zentf::executor {
namespace {

// A replay costs about two iterations to set up, which a loop that ends sooner than this is spared.
constexpr uint64_t kIterationsBeforeReplay = 2;

class Loop {
 public:
  explicit Loop(const schema::Loop& loop)
      : condition_(loop.condition, 0),
        body_(loop.body, static_cast<int>(loop.body.results.size())) {}

  // The condition and the body share one frame, which starts with the state and the invariants.
  void operator()(const Context& context, Inputs inputs, Outputs outputs) const {
    const Binding no_weights;
    std::vector<Tensor> frame(std::max(condition_.frame_size(), body_.frame_size()));
    std::move(inputs.begin(), inputs.end(), frame.begin());
    uint64_t iterations = 0;
    for (;; ++iterations) {
      context.StopIfCancelled();
      if (iterations == kIterationsBeforeReplay && Enabled(Feature::kReplay)) {
        const Progress progress = MeasureAndReplay(context, frame);
        iterations += progress.iterations;
        if (progress.ended) break;
      }
      if (!Holds(condition_.RunInFrame(context, no_weights, frame)[0])) break;
      std::ranges::move(body_.RunInFrame(context, no_weights, frame), frame.begin());
    }
    std::move(frame.begin(), frame.begin() + std::ssize(outputs), outputs.begin());
    condition_.CountRuns(context, iterations + 1);
    body_.CountRuns(context, iterations);
  }

 private:
  // Runs one ordinary iteration, and then replays as many as it can.
  Progress MeasureAndReplay(const Context& context, std::span<Tensor> frame) const {
    ReplaySize size;
    const auto measure = [&](const StepKernel& kernel, Inputs inputs, Outputs outputs) {
      size.AddStep(context, kernel, inputs, outputs);
    };
    if (!Holds(condition_.Walk(frame, measure)[0])) return {.ended = true};
    std::ranges::move(body_.Walk(frame, measure), frame.begin());
    for (const Tensor& state : frame.first(body_.outputs())) size.AddState(state);
    Progress progress;
    if (size.Pays())
      progress = Replay(context, condition_, body_, size.bytes(), frame.first(body_.inputs()));
    ++progress.iterations;
    return progress;
  }

  static bool Holds(Tensor& result) {
    const Tensor verdict = std::move(result);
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
