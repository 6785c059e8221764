#include "tensorflow_plugin/microkernels/families.h"

namespace zentf::ZENTF_ISA {

// constinit: no code of this instruction set may run before it is chosen.
constinit const Kernels kKernels = {kLanes,  kGemm,     kWeights,  kPack, kElementwise,
                                    kReduce, Depthwise, kWinograd, kProbe};

}  // namespace zentf::ZENTF_ISA
