// The one source here that is compiled only once, for the baseline instruction set.
#include "engine/base/settings.h"
#include "engine/microkernels/kernels.h"

namespace zentf {

namespace portable {
extern const microkernels::Kernels kKernels;
}
namespace avx2 {
extern const microkernels::Kernels kKernels;
}
namespace avx512 {
extern const microkernels::Kernels kKernels, kVnniKernels;
}
namespace avx512_bf16 {
extern const microkernels::Kernels kKernels;
}

namespace microkernels {
namespace {

const Kernels*& Active() {
  static const Kernels* active = &KernelsFor(ActiveIsa());
  return active;
}

}  // namespace

const Kernels& KernelsFor([[maybe_unused]] Isa isa, [[maybe_unused]] bool vnni) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512Bf16) return avx512_bf16::kKernels;
  if (isa == Isa::kAvx512) return vnni ? avx512::kVnniKernels : avx512::kKernels;
  if (isa == Isa::kAvx2) return avx2::kKernels;
#endif
  return portable::kKernels;
}

const Kernels& ActiveKernels() { return *Active(); }
void UseKernels(const Kernels& kernels) { Active() = &kernels; }

}  // namespace microkernels
}  // namespace zentf
