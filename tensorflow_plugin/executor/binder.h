#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "tensorflow_plugin/executor/weight_cache.h"

namespace zentf::executor {

// Gives an executable the binding for each call's weights. It keeps those of the sets of weights
// that may come again, and derives only what an update has outdated. Many threads may use it at
// once.
class Binder {
 public:
  explicit Binder(const Executable& executable, const Lender& lender = {});

  // The binding serves for as long as `inputs` are alive and unchanged.
  std::shared_ptr<const Binding> Bind(const Context& context, std::span<const Tensor> inputs);

 private:
  using Parts = std::vector<std::shared_ptr<const Derived>>;  // One for each recipe, or null.

  struct Kept {
    Parts parts;
    std::shared_ptr<const Binding> binding;  // Null unless it has all its parts.
    uint64_t first_call = 0;
    uint64_t last_call = 0;
  };

  // Weights that change at every call, as in training, are not worth caching.
  struct Backoff {
    int pause = 0;
    int calls_to_skip = 0;
  };

  bool Fits(const Kept& kept, std::span<const Tensor> inputs) const;
  Parts StillGood(std::span<const Tensor> inputs);
  void Evict(const Parts& still_good);

  const Executable executable_;
  const Lender lender_;
  std::mutex mutex_;
  std::vector<Kept> kept_;  // The latest to be used is first.
  std::vector<Backoff> backoffs_;
  uint64_t calls_ = 0;
};

}  // namespace zentf::executor
