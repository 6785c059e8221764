#pragma once

#include <cstdint>
#include <span>

#include "engine/steps/tensor.h"

namespace zentf::executor {

// What a host promises about a weight, so that what was derived from it may be used again.
//
// Two calls that bring the same address, `id` and `version` bring the same elements, and nothing is
// compared. A host that updates a weight in place raises its version, as PyTorch's counter does. If
// it cannot see every write, it gives kUnknownVersion, and each call then reads the whole weight.
struct WeightKey {
  static constexpr uint64_t kUnknownVersion = UINT64_MAX;

  // One weight's, in the whole process. With 0 there is no key, and HostMemory says what an address
  // proves.
  uint64_t id = 0;
  uint64_t version = kUnknownVersion;

  bool is_versioned() const { return id != 0 && version != kUnknownVersion; }
  bool operator==(const WeightKey&) const = default;
};

// The inputs of one call.
class Arguments : public std::span<const steps::Tensor> {
 public:
  // There is a key for each tensor, or for none.
  template <typename Tensors>
  Arguments(const Tensors& tensors,  // NOLINT(google-explicit-constructor)
            std::span<const WeightKey> keys = {})
      : span(tensors), keys_(keys) {}

  WeightKey KeyOf(size_t input) const { return keys_.empty() ? WeightKey() : keys_[input]; }

 private:
  std::span<const WeightKey> keys_;
};

}  // namespace zentf::executor
