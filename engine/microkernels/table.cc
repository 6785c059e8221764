#include "engine/microkernels/families.h"

namespace zentf::ZENTF_ISA {

namespace {

constexpr Kernels KernelsWith(const IntegerKernels& integers, const SymmetricKernels& symmetric) {
  return {kLanes,    kGemm,        kWeights, integers,  symmetric, kCodes,
          kPack,     kElementwise, kReduce,  Depthwise, Grouped,   CodedDepthwise,
          kWinograd, kFilter,      kFourier, kCells,    Overlaps,  kProbe};
}

}  // namespace

// constinit: no code of this instruction set may run before it is chosen.
constinit const Kernels kKernels = KernelsWith(kIntegers, kSymmetric);
#if defined(ZENTF_ISA_AVX512) && !defined(ZENTF_SIMDE)
constinit const Kernels kVnniKernels = KernelsWith(kVnniIntegers, kVnniSymmetric);
#endif

}  // namespace zentf::ZENTF_ISA
