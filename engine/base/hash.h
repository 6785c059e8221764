#pragma once

#include <cstdint>
#include <string_view>

namespace zentf {

// XXH64, as its specification defines it. Stored files depend on its values.
uint64_t Xxh64(std::string_view bytes, uint64_t seed = 0);

}  // namespace zentf
