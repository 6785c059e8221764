// Tells in microseconds whether any of some variables may have changed, for whoever has computed
// something from them outside a region, as calibration does. It holds their values as a region
// holds its weights, and so sees the same writes; see executor/held_weight.h.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/executor/held_weight.h"
#include "tensorflow_plugin/tf/buffer.h"

namespace zentf::tf_ops {

// Many threads may use it at once.
class WeightWatch {
 public:
  // Null unless each variable has that very value.
  static std::unique_ptr<WeightWatch> Of(const Context& context,
                                         std::span<const steps::Tensor> handles,
                                         std::span<const steps::Tensor> values);

  bool AreUnchanged() const;

 private:
  struct Variable {
    steps::Tensor handle;
    tf::VariableWatch watch;
    std::shared_ptr<const executor::HeldWeight> value;
  };

  std::vector<Variable> variables_;
  mutable std::atomic<uint64_t> rounds_ = 0;
};

}  // namespace zentf::tf_ops
