// Calls a function that is one region, with none of TensorFlow in between.
//
// Each run through TensorFlow offers the region and its weights. While we hold a variable's value,
// an update gives the variable another buffer, so one comparison tells whether ours is current.
//
// Take three calls of a dense layer, with `w.assign(...)` after the second. The first goes through
// TensorFlow, whose kernel offers us the region and w's buffer. The second finds that buffer still
// in the variable, and runs the region on the caller's arrays. The third finds another and
// declines, so Python makes it through TensorFlow, which offers the new buffer.
//
// An update also copies the whole value, which is too much for one row of an embedding table. So
// a large variable from which the region derives nothing is not held, but borrowed for each call.
// So is a table of any size that is in copy-on-read mode, in which updates are written in place.
// A variable that the function assigns to is locked for each call, and written; see states.h.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/executor/model.h"
#include "engine/executor/sweeper.h"
#include "engine/runtime/per_workspace.h"
#include "tensorflow_plugin/region_op/region_op.h"
#include "tensorflow_plugin/tf_ops/states.h"

namespace zentf::tf_ops {

// Many threads may use it at once. While the weights stay the same, Run takes no lock.
class DirectCall {
 public:
  // Gives the mark by which it is found until it is closed.
  static int64_t Open(std::span<const steps::Tensor> variable_handles);
  static std::shared_ptr<DirectCall> Find(int64_t mark);
  static void Close(int64_t mark);

  explicit DirectCall(std::span<const steps::Tensor> variable_handles);

  // `tables` are the inputs that the region has read through their handles. It only gathers from
  // those, and they may be in copy-on-read mode.
  void Offer(const std::shared_ptr<executor::Model>& region, const region_op::Wiring& wiring,
             std::span<const steps::Tensor> inputs, std::span<const size_t> tables = {});

  // The function's results, each the caller's own. None if TensorFlow must make this call.
  std::optional<std::vector<steps::Tensor>> Run(std::span<const steps::Tensor> arguments,
                                                int64_t result_count);

  bool writes_variables() const { return writes_variables_; }

 private:
  struct Snapshot;

  // One caller's copy of the snapshot's inputs, into which it puts its arguments.
  struct Frame {
    std::shared_ptr<const Snapshot> snapshot;
    std::vector<steps::Tensor> inputs;
  };

  bool HasCurrentSnapshot();  // Under the lock.
  PerWorkspace<Frame>::Loan CurrentFrame(int workspace);
  void Sweep(executor::Sweeper::Garbage& garbage);

  Footprint footprint_;  // It goes last, when the weights have been freed.
  const std::vector<steps::Tensor> handles_;
  std::atomic<int> intra_op_threads_ = 0;
  std::atomic<bool> writes_variables_ = false;
  PerWorkspace<Frame> copies_;
  std::mutex mutex_;
  std::shared_ptr<Snapshot> snapshot_;
  KnownBuffers known_buffers_;
  int pause_ = 0;
  int offers_to_skip_ = 0;
  const executor::Sweeper sweeper_;  // It comes last, so no sweep meets a half-destroyed object.
};

}  // namespace zentf::tf_ops
