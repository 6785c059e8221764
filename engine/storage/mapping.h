#pragma once

#include <cstddef>
#include <string_view>

#include "engine/storage/file.h"

namespace zentf::storage {

// A whole file in memory, read-only. A page is resident only once it has been read, and all the
// processes that map the file share it.
class Mapping {
 public:
  explicit Mapping(const File& file);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  std::string_view bytes() const { return bytes_; }

  // Little of the file is resident at any time, so the two never take memory together.
  void CopyTo(char* copy) const;

 private:
  std::string_view bytes_;
};

// If this memory lies in a Mapping, it stops being resident until it is read again.
void ReleaseIfMapped(const void* data, size_t bytes);

}  // namespace zentf::storage
