// A binding is what a program has derived from one set of weights: the results of its recipes, and
// their packed forms.
//
// Take a convolution with a batch norm. One recipe passes the filter on, so that it may be packed,
// and another computes scale / sqrt(variance + epsilon). The first call runs both, and holds their
// sources. Later calls only check that they bring the same sources. If the variance is then
// updated, the next call finds the filter's part still good, runs the second recipe again, and
// makes a new binding of the two parts. The old binding lives until the calls that use it have
// ended.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/executor/sweeper.h"
#include "engine/executor/weight_cache.h"
#include "engine/runtime/per_workspace.h"

namespace zentf::executor {

struct BoundWeights {
  using Parts = std::vector<std::shared_ptr<const Derived>>;  // One for each recipe, or null.

  // A weight that the parts hold, and an input that brings it.
  struct Held {
    const HeldWeight* weight;
    int32_t input;
  };

  Parts parts;
  std::shared_ptr<const Binding> binding;
  std::vector<Held> weights = {};  // Each of them once.
};

using Bound = PerWorkspace<BoundWeights>::Loan;

// Gives an executable the binding for each call's weights. It keeps those of the sets of weights
// that may come again, and derives only what an update has outdated. Many threads may use it at
// once. While there is just one set, a call that brings it takes no lock.
class Binder {
 public:
  explicit Binder(const Executable& executable, const HostMemory& host = {});

  // The binding serves for as long as `inputs` are alive and unchanged.
  Bound Bind(const Context& context, Arguments inputs);

 private:
  using Parts = BoundWeights::Parts;

  // Its binding is null unless it has all its parts.
  struct Kept : BoundWeights {
    uint64_t first_call = 0;
    uint64_t last_call = 0;
    uint64_t rounds = 0;  // Of checks, while it takes turns with other sets.
  };

  // Weights that change at every call, as in training, are not worth caching.
  struct Backoff {
    int pause = 0;
    int calls_to_skip = 0;
  };

  bool Fits(const BoundWeights& kept, Arguments inputs) const;
  Parts StillGood(Arguments inputs);
  void Evict(const Parts& still_good);
  void BackOff(size_t recipe, const Kept& outdated);
  Bound BindAnew(const Context& context, Arguments inputs);
  void Sweep(Sweeper::Garbage& garbage);

  const Executable executable_;
  const HostMemory host_;
  PerWorkspace<BoundWeights> copies_;
  std::mutex mutex_;
  std::vector<Kept> kept_;  // The latest to be used is first.
  std::vector<Backoff> backoffs_;
  uint64_t calls_ = 0;                // That took the lock.
  std::atomic<uint64_t> rounds_ = 0;  // Of checks; see HeldWeight::Call.
  const Sweeper sweeper_;             // It comes last, so no sweep meets a half-destroyed binder.
};

}  // namespace zentf::executor
