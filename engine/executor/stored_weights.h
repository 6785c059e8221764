// Keeps what is derived from weights in a DiskCache, so that the next process maps it and computes
// nothing, and so that processes share one copy.
//
// Take a dense layer of an exported model, whose weights are mapped from a file. The first process
// packs them, writes the panels to the cache, maps that entry and frees its own copy. The pages of
// the original stop being resident. A later process finds the entry, and never reads the original.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/base/function_ref.h"
#include "engine/compute/weights/packed_forms.h"
#include "engine/executor/executable.h"
#include "engine/storage/disk_cache.h"

namespace zentf::executor {

// The entries for one recipe and one set of weights.
class StoredWeights {
 public:
  // `description` must tell the recipe and its sources apart from all others, in every process.
  StoredWeights(std::shared_ptr<storage::DiskCache> cache, const std::string& description);

  // The recipe's results, from the cache or else from `derive`.
  std::vector<Tensor> Results(const Context& context, std::span<const Tensor> sources,
                              FunctionRef<std::vector<Tensor>()> derive) const;

  // For the packed forms of the result with that index.
  std::unique_ptr<compute::PackedForms::Store> FormsOf(size_t index, const Tensor& result) const;

 private:
  std::shared_ptr<storage::DiskCache> cache_;
  std::string key_;
};

}  // namespace zentf::executor
