// The file that zentf.export writes. docs/export-format.md defines it: a safetensors file whose
// tensors are the weights, the graphs and a checksum.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "engine/base/dims.h"
#include "engine/base/dtype.h"
#include "engine/base/json.h"
#include "engine/storage/disk_cache.h"

namespace zentf::exported {

// Every later release must open every version up to this one. tests/export/versions has a file of
// each.
inline constexpr int64_t kFormatVersion = 1;

struct StoredTensor {
  DType dtype = DType::kFloat;
  Dims shape;
  int64_t offset = 0;  // In the file.
  int64_t bytes = 0;
};

// Each failure is an InvalidArgument whose text is a clause about the file, such as "it is cut
// short", or a std::system_error.
class ModelFile {
 public:
  // Reads all of it once, to verify its checksum.
  ModelFile(const Context& context, const std::string& path, storage::DiskCache& cache);

  uint64_t checksum() const { return checksum_; }
  const Json& functions() const { return functions_; }
  const StoredTensor& Find(std::string_view name) const;
  std::string_view BytesOf(const StoredTensor& tensor) const {
    return mapping_->bytes().substr(tensor.offset, tensor.bytes);
  }

  // The tensors are mapped, and `cp` overwrites a file in place. So they come from a copy in the
  // cache, which nobody changes. If there is no room for one, each call asks this instead.
  void RequireUnchanged() const;

 private:
  void ReadHeader(const storage::File& file);
  void Map(const Context& context, storage::File file, storage::DiskCache& cache);

  std::map<std::string, StoredTensor, std::less<>> tensors_;
  Json functions_;
  uint64_t checksum_ = 0;
  std::shared_ptr<const storage::Mapping> mapping_;
  std::optional<storage::File> original_;  // If it is the one that is mapped.
  mutable std::mutex mutex_;
  mutable struct stat verified_ = {};
};

}  // namespace zentf::exported
