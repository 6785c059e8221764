#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/compute/weights/packed_forms.h"
#include "engine/executor/held_weight.h"
#include "engine/executor/stored_weights.h"

namespace zentf::executor {

// The results of one recipe, with their packed forms.
class Derived {
 public:
  // Shared by all the functions of a model, for as long as one of them holds it.
  static std::shared_ptr<const Derived> Cached(const Context& context, const Recipe& recipe,
                                               Arguments inputs, const HostMemory& host);

  // For one call. It holds nothing, so the host may update the weights in place afterwards.
  static std::shared_ptr<const Derived> Fleeting(const Context& context, const Recipe& recipe,
                                                 Arguments inputs);

  // `inputs` are always the whole program's.
  bool IsOf(const Recipe& recipe, Arguments inputs) const;
  bool IsObsolete() const;

  // One for each input of the recipe.
  std::span<const std::shared_ptr<const HeldWeight>> sources() const { return sources_; }
  std::span<const Tensor> results() const { return results_; }

 private:
  void Derive(const Context& context, const Recipe& recipe, std::span<const Tensor> sources,
              bool kept, const StoredWeights* stored, const storage::DiskCache* spill = nullptr);

  std::vector<std::shared_ptr<const HeldWeight>> sources_;
  std::vector<Tensor> results_;
  std::deque<compute::PackedForms> forms_;
};

}  // namespace zentf::executor
