#pragma once

#include <cstdint>

namespace zentf {

// Flushes denormals to zero on this thread, as TensorFlow's threads do.
class FlushDenormals {
 public:
#if defined(__x86_64__)
  FlushDenormals() { __builtin_ia32_ldmxcsr(outer_mode_ | kFlushBits); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(outer_mode_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  static constexpr uint32_t kFlushBits = 0x8040;

  const uint32_t outer_mode_ = __builtin_ia32_stmxcsr();
#endif
};

}  // namespace zentf
