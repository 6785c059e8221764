// A time step of a small recurrence takes less time than checking shapes, planning and allocating
// for it. So once a loop has settled, one iteration is recorded: each value gets an address of its
// own, and each step becomes an action that is tied to those. The kernels, and so the bits, are the
// same as in an ordinary iteration.
//
// Take the body `h = tanh(h @ w + x[t])`. An ordinary iteration checks the shapes of h and w, plans
// the product and allocates its result. The recording keeps that plan with the addresses of h, w
// and the result, so a replay goes straight to the kernel. If h changes its shape, as a growing
// sequence would, the replay ends and ordinary iterations go on from there.
#pragma once

#include <cstdint>
#include <span>

#include "engine/executor/executable.h"

namespace zentf::executor {

// What a replay would need, judging by the steps of an ordinary iteration.
class ReplaySize {
 public:
  void AddState(const Tensor& state);
  // Runs the step.
  void AddStep(const Context& context, const StepKernel& kernel, Inputs inputs, Outputs outputs);

  bool Pays() const;
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
  bool possible_ = true;
};

struct Progress {
  uint64_t iterations = 0;
  bool ended = false;  // The condition no longer holds.
};

// `values` are the state and the invariants. Runs iterations until the loop ends or a shape
// changes. The state is then that after the last.
Progress Replay(const Context& context, const Executable& condition, const Executable& body,
                int64_t bytes, std::span<Tensor> values);

}  // namespace zentf::executor
