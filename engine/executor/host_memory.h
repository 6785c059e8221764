#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "engine/steps/tensor.h"
#include "engine/storage/disk_cache.h"

namespace zentf::executor {

// What only the host, which owns the memory of a program's inputs, can do or tell. The defaults
// suit tensors that we allocated, and weights with keys.
struct HostMemory {
  using Tensor = steps::Tensor;

  // Where the host counts the references to a buffer, and to the larger one of which it is a part.
  // Either may be null.
  using Counters = std::array<const std::atomic<int_fast32_t>*, 2>;

  // Gives an owner that keeps the memory alive between calls. All the owners that it gives for one
  // buffer count as one reference. The next three functions are asked about tensors with such an
  // owner.
  std::shared_ptr<void> (*hold)(const Tensor&) = [](const Tensor& tensor) { return tensor.owner; };

  // Whether someone may write to the memory without holding a reference to it.
  bool (*may_change)(const Tensor&) = [](const Tensor&) { return false; };

  // Whether we alone keep the memory alive, so that no call can bring it again.
  bool (*is_abandoned)(const Tensor&) = [](const Tensor& tensor) {
    return tensor.owner.use_count() == 1;
  };

  Counters (*counters)(const Tensor&) = [](const Tensor&) { return Counters(); };

  // Whether other calls, or other iterations of the host's loop, are under way. They hold
  // references that we cannot count.
  bool (*is_busy)() = [] { return false; };

  // How many references the host holds for each input of a call, unless `hold` gave its owner.
  int references_per_input = 0;

  // False if `is_abandoned` cannot tell, and always says yes.
  bool knows_what_is_abandoned = true;

  // Where to keep what is derived from weights whose keys have versions. Those keys must then mean
  // the same elements in every process that uses the cache.
  std::shared_ptr<storage::DiskCache> cache = nullptr;

  // Without a cache: where to put what is derived from such weights only to be packed, as a
  // transposed filter is. It then takes no memory afterwards; see DiskCache::Spill.
  std::shared_ptr<storage::DiskCache> spill = nullptr;
};

}  // namespace zentf::executor
