#include "engine/executor/replay.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <exception>
#include <functional>
#include <utility>
#include <vector>

#include "engine/base/log.h"
#include "engine/base/text.h"
#include "engine/runtime/memory.h"
#include "engine/steps/copy.h"
#include "engine/steps/list.h"

namespace zentf::executor {
namespace {

// Beyond this, a replay's copies cost about as much as it saves.
constexpr int64_t kMostBytes = 128 << 10;

// The iteration is not like the recorded one, or cannot be recorded. It has changed nothing yet.
struct Unsteady : std::exception {};

int64_t RoomFor(const Tensor& tensor) {
  if (tensor.dtype == DType::kList) return 0;
  return RoundUp(static_cast<int64_t>(tensor.bytes()) + 1, kCacheLine);  // Even if it is empty.
}

void RequireAlike(const Tensor& a, const Tensor& b) {
  if (!a.IsLike(b)) throw Unsteady();
}

void CopyContents(const Tensor& from, const Tensor& to) {
  if (const size_t bytes = to.bytes()) std::memcpy(to.data, from.data, bytes);
}

std::vector<Tensor> Borrow(std::span<const Tensor> tensors) {
  std::vector<Tensor> borrowed;
  borrowed.reserve(tensors.size());
  for (const Tensor& tensor : tensors) borrowed.push_back(tensor.Borrowed());
  return borrowed;
}

// A value that may differ between iterations lies in the tape's memory. No other does.
//
// A list of the state stays where the loop has it, and may only be written. The steps see a token
// in its place: an address in that memory, with the number of writes so far as its shape.
class Tape {
 public:
  Tape(const Context& context, int64_t bytes, std::span<Tensor> state)
      : context_(context),
        memory_(context.Allocate(bytes)),
        begin_(static_cast<char*>(memory_.get())),
        next_(begin_),
        end_(begin_ + bytes),
        outer_state_(state) {}

  // Also runs the condition and, if that holds, the body, but does not commit. Returns the verdict.
  bool Record(const Executable& condition, const Executable& body,
              std::span<const Tensor> invariants) {
    for (const Tensor& value : outer_state_) {
      state_.push_back(value.dtype == DType::kList
                           ? Tensor{DType::kList, {0}, Take(kCacheLine), nullptr}
                           : Place(value));
    }
    const char* state_end = next_;
    const Tensor verdict = Record(condition, invariants, condition_)[0];
    if (verdict.dtype != DType::kBool || verdict.rank() != 0 || !writes_.empty()) throw Unsteady();
    verdict_ = verdict.as<uint8_t>();
    if (*verdict_ == 0) return false;
    const std::vector<Tensor> results = Record(body, invariants, body_);

    for (size_t i = 0; i < state_.size(); ++i) {
      RequireAlike(results[i], state_[i]);
      if (results[i].data == state_[i].data) continue;
      if (state_[i].dtype == DType::kList) throw Unsteady();
      Copy carry = {state_[i].data, results[i].data, state_[i].bytes()};
      if (carry.bytes == 0) continue;
      // Another part of the state may be overwritten before this one is.
      if (Varies(results[i]) && carry.from < state_end) {
        void* aside = Take(RoomFor(results[i]));
        carries_.insert(carries_.begin(), {aside, std::exchange(carry.from, aside), carry.bytes});
      }
      carries_.push_back(carry);
    }
    return true;
  }

  void RunBody() { Run(body_); }

  bool Continues() {
    Run(condition_);
    return *verdict_ != 0;
  }

  // Makes the body's results the state.
  void Commit() {
    Run(writes_);
    for (const Copy& carry : carries_) std::memcpy(carry.to, carry.from, carry.bytes);
  }

  void ReturnState() {
    for (size_t i = 0; i < state_.size(); ++i) {
      if (state_[i].dtype != DType::kList) outer_state_[i] = CopyOf(context_, state_[i]);
    }
  }

 private:
  struct Entry {
    const StepKernel* kernel;
    steps::Action action;
  };

  struct Copy {
    void* to;
    const void* from;
    size_t bytes;
  };

  void Run(std::vector<Entry>& entries) const {
    for (Entry& entry : entries)
      entry.kernel->Do(context_, timed_, [&] { entry.action(context_); });
  }

  bool Varies(const Tensor& tensor) const {
    return std::less_equal<const void*>()(begin_, tensor.data) &&
           std::less<const void*>()(tensor.data, next_);
  }

  void* Take(int64_t bytes) {
    if (bytes > end_ - next_) throw Unsteady();
    return std::exchange(next_, next_ + bytes);
  }

  Tensor Place(const Tensor& value) {
    if (value.dtype == DType::kList) throw Unsteady();
    Tensor placed = {value.dtype, value.shape, Take(RoomFor(value)), nullptr};
    CopyContents(value, placed);
    return placed;
  }

  std::vector<Tensor> Record(const Executable& program, std::span<const Tensor> invariants,
                             std::vector<Entry>& entries) {
    std::vector<Tensor> frame = state_;
    frame.reserve(program.frame_size());
    for (const Tensor& invariant : invariants) frame.push_back(invariant.Borrowed());
    frame.resize(program.frame_size());
    entries.reserve(frame.size());
    return Borrow(
        program.Walk(frame, [&](const StepKernel& kernel, Inputs inputs, Outputs outputs) {
          if (kernel.sets_item && Varies(inputs[0])) {
            outputs[0] = RecordWrite(kernel, inputs);
          } else if (steps::Action action = RecordStep(kernel, inputs, outputs)) {
            entries.push_back({&kernel, std::move(action)});
          }
        }));
  }

  // Gives no action for a step whose outputs stay right by themselves.
  steps::Action RecordStep(const StepKernel& kernel, Inputs arguments, Outputs outputs) {
    const std::span<const Tensor> inputs = kept_.emplace_back(Borrow(arguments));
    int varying = 0;
    bool indexes = false;
    for (const Tensor& input : inputs) {
      if (!Varies(input)) continue;
      if (input.dtype == DType::kList) throw Unsteady();
      ++varying;
      indexes = indexes || IsIntegral(input.dtype);
    }
    kernel.Run(context_, arguments, outputs, timed_);

    const auto varies = [&](const Tensor& tensor) { return Varies(tensor); };
    const bool may_view = kernel.traits.work == schema::Work::kGlue && varying == 1 && !indexes;
    if (may_view && std::ranges::all_of(outputs, varies)) return {};
    if (varying == 0) {
      std::ranges::copy(Borrow(kept_.emplace_back(outputs.begin(), outputs.end())),
                        outputs.begin());
      return {};
    }
    for (Tensor& output : outputs) output = Place(output);
    const std::span<const Tensor> places = kept_.emplace_back(Borrow(outputs));
    steps::Action prepared =
        kernel.prepare ? kernel.prepare(context_, {inputs, places, varies}) : nullptr;
    if (prepared) return prepared;

    // Any other step runs as usual, and its outputs are moved to their places.
    std::vector<Tensor>& frame = kept_.emplace_back(inputs.size() + places.size());
    return [&kernel, &frame, inputs, places](const Context& context) {
      std::ranges::copy(inputs, frame.begin());
      const Outputs results = std::span(frame).last(places.size());
      kernel.run(context, std::span(frame).first(inputs.size()), results);
      for (size_t i = 0; i < places.size(); ++i) {
        RequireAlike(results[i], places[i]);
        CopyContents(results[i], places[i]);
        results[i] = {};
      }
    };
  }

  // The write waits until the iteration is known to be complete.
  Tensor RecordWrite(const StepKernel& kernel, Inputs inputs) {
    const auto token = std::ranges::find(state_, inputs[0].data, &Tensor::data);
    if (token == state_.end() || inputs[2].dtype == DType::kList) throw Unsteady();
    RequireAlike(inputs[0], *token);
    ++token->shape[0];
    Tensor& list = outer_state_[token - state_.begin()];
    const std::vector<Tensor>& kept = kept_.emplace_back(Borrow(inputs));
    kernel.Do(context_, false,
              [&] { writes_.push_back({&kernel, PrepareSetItem(list, kept[1], kept[2])}); });
    return *token;
  }

  const Context& context_;
  const bool timed_ = AnyoneListening();
  const std::shared_ptr<void> memory_;
  char* const begin_;
  char* next_;
  char* const end_;
  const std::span<Tensor> outer_state_;
  std::vector<Tensor> state_;
  std::deque<std::vector<Tensor>> kept_;  // What the actions refer to.
  std::vector<Entry> condition_, body_, writes_;
  std::vector<Copy> carries_;
  const uint8_t* verdict_ = nullptr;
};

}  // namespace

// Room for it, for a copy on the way to the next iteration, or for a list's token.
void ReplaySize::AddState(const Tensor& state) { bytes_ += 2 * RoomFor(state) + kCacheLine; }

void ReplaySize::AddStep(const Context& context, const StepKernel& kernel, Inputs inputs,
                         Outputs outputs) {
  if (kernel.sets_item) bytes_ += RoomFor(inputs[2]);
  kernel.Run(context, inputs, outputs, AnyoneListening());
  if (kernel.traits.reuse == schema::Reuse::kNever) possible_ = false;
  for (const Tensor& output : outputs) {
    bytes_ += RoomFor(output);
    if (output.dtype == DType::kList && !kernel.sets_item) possible_ = false;
  }
}

bool ReplaySize::Pays() const { return possible_ && bytes_ <= kMostBytes; }

Progress Replay(const Context& context, const Executable& condition, const Executable& body,
                int64_t bytes, std::span<Tensor> values) {
  Tape tape(context, bytes, values.first(body.outputs()));
  uint64_t iterations = 0;
  bool continues = true;
  try {
    continues = tape.Record(condition, body, values.subspan(body.outputs()));
    while (continues) {
      context.StopIfCancelled();
      tape.Commit();
      ++iterations;
      continues = tape.Continues();
      if (continues) tape.RunBody();
    }
  } catch (const Unsteady&) {  // NOLINT(bugprone-empty-catch): ordinary iterations take over.
  }
  if (iterations > 0) tape.ReturnState();
  if (LogEnabled(LogLevel::kDebug))
    Log(LogLevel::kDebug, StrCat("replayed ", iterations, " iterations of a loop"));
  return {iterations, !continues};
}

}  // namespace zentf::executor
