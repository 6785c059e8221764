#include "engine/microkernels/families.h"

namespace zentf::ZENTF_ISA {

namespace {

constexpr Kernels KernelsWith(const IntegerKernels& integers) {
  return {kLanes,       kGemm,   kWeights,  integers,  kPack,
          kElementwise, kReduce, Depthwise, kWinograd, kProbe};
}

}  // namespace

// constinit: no code of this instruction set may run before it is chosen.
constinit const Kernels kKernels = KernelsWith(kIntegers);
#if defined(ZENTF_ISA_AVX512) && !defined(ZENTF_SIMDE)
constinit const Kernels kVnniKernels = KernelsWith(kVnniIntegers);
#endif

}  // namespace zentf::ZENTF_ISA
