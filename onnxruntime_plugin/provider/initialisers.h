// Our copies of a model's constants. ONNX Runtime frees its own once we have compiled.
//
// The kernels pack a weight when a call first needs it, and a call of other sizes may need another
// packing. So the original must stay within reach, but need not take memory: a large one goes to a
// file without a name, and is resident only while it is being packed.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "engine/executor/buffer.h"
#include "engine/storage/disk_cache.h"
#include "onnxruntime_plugin/graph/graph.h"
#include "onnxruntime_plugin/ort/tensors.h"

namespace zentf::onnx {

class Initialiser {
 public:
  Initialiser(const ort::TensorView& value, storage::DiskCache& disk);

  // For a model that derives something from it once.
  executor::Buffer Stored() const;
  // For one that reads it in every call, as it does a table. That is then brought into memory.
  executor::Buffer Resident();

 private:
  executor::Buffer BufferAt(const void* data) const;

  const DType dtype_;
  const Dims shape_;
  const std::shared_ptr<const storage::Mapping> spilled_;  // May be null.
  std::once_flag loaded_;
  std::shared_ptr<void> in_memory_;
};

// Those of one session. Regions that read the same one share it, and so its packed forms.
class Initialisers {
 public:
  // The tensor's handle must be valid.
  std::shared_ptr<Initialiser> Of(const Tensor& tensor);

  const std::shared_ptr<storage::DiskCache>& disk() const { return disk_; }

 private:
  const std::shared_ptr<storage::DiskCache> disk_ = storage::DiskCache::FromEnvironment();
  std::map<std::string, std::weak_ptr<Initialiser>> known_;
};

}  // namespace zentf::onnx
