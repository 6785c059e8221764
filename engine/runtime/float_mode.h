// Whether this thread takes denormal floats for zero. TensorFlow's threads do, and PyTorch's do so
// only if the user asks. On other processors than x86 we leave the mode alone.
#pragma once

#include <cstdint>

namespace zentf {

class DenormalMode {
 public:
  // Until it is destroyed.
  explicit DenormalMode(bool flush) { Write((outer_ & ~kFlushBits) | (flush ? kFlushBits : 0)); }
  ~DenormalMode() { Write(outer_); }
  DenormalMode(const DenormalMode&) = delete;
  DenormalMode& operator=(const DenormalMode&) = delete;

  static bool Flushes() { return (Read() & kFlushBits) != 0; }

 private:
  static constexpr uint32_t kFlushBits = 0x8040;  // One for operands, and one for results.

#if defined(__x86_64__)
  static uint32_t Read() { return __builtin_ia32_stmxcsr(); }
  static void Write(uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  static uint32_t Read() { return 0; }
  static void Write(uint32_t /*mode*/) {}
#endif

  const uint32_t outer_ = Read();
};

}  // namespace zentf
