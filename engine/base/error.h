// Failures travel as exceptions, and become a status where TensorFlow called us.
#pragma once

#include <stdexcept>

#include "engine/base/text.h"

namespace zentf {

// The caller's input is at fault. A failed allocation is std::bad_alloc; any other exception is a
// fault of ours.
class InvalidArgument : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// The same, where TensorFlow's own kernel reports it under this name.
class OutOfRange : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// The input is sound, but TensorFlow's own kernel does not run it either.
class Unimplemented : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A run has left out padding, and cannot prove that this changes nothing. See schema/padding.h.
class Unproven : public std::runtime_error {
 public:
  Unproven() : std::runtime_error("The padding may affect the result") {}
};

// Nobody waits for the result any more.
class Cancelled : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Reject(const Parts&... message) {
  throw InvalidArgument(StrCat(message...));
}

template <typename... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) [[unlikely]] {
    Reject(message...);
  }
}

}  // namespace zentf
