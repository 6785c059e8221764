// Runs an Operator as a TensorFlow kernel on the CPU.
#pragma once

#include <optional>

#include "engine/executor/host_memory.h"
#include "engine/steps/operator.h"
#include "tensorflow_plugin/tf/registry.h"

namespace zentf::tf_ops {

using steps::Inputs, steps::Operator, steps::Outputs, steps::Tensor;

bool DeterminismIsRequired();

// Of an input, or of a view of one.
inline tf::TF_Tensor* HandleOf(const Tensor& tensor) {
  return static_cast<tf::TF_Tensor*>(tensor.owner.get());
}

// Makes `input` the tensor that the handle refers to, and its owner.
void Adopt(tf::TF_Tensor* handle, Tensor& input);

// The deallocator of memory that we give to TensorFlow. `owner` is a new std::shared_ptr<void>.
void ReleaseOurs(void* data, size_t bytes, void* owner);

// The context of the kernel that this thread runs, or null.
tf::TF_OpKernelContext* RunningKernel();

// Answers for the inputs of our kernels.
executor::HostMemory TensorFlowMemory();

using KernelFactory = Operator (*)(const tf::Attributes&);

namespace internal {

void* CreateKernel(KernelFactory factory, tf::TF_OpKernelConstruction* construction);
void RegisterKernel(const char* op, std::optional<DType> dtype, int priority,
                    void* (*create)(tf::TF_OpKernelConstruction*));

}  // namespace internal

// The priority with which a kernel takes the place of TensorFlow's own.
constexpr int kAboveStock = 1;

// With a `dtype`, only for nodes whose attribute T has that value. The factory is a template
// argument because TensorFlow's callback carries no data of ours.
template <KernelFactory kFactory>
void RegisterKernel(const char* op, std::optional<DType> dtype = std::nullopt, int priority = 0) {
  internal::RegisterKernel(op, dtype, priority, [](tf::TF_OpKernelConstruction* construction) {
    return internal::CreateKernel(kFactory, construction);
  });
}

// In region.cc: region_op::kName.
void RegisterRegion();

// In direct_call.cc: _ZentfOpenCall, which takes a function's variables and gives a new mark.
void RegisterOpenCall();

// In weight_watch.cc: _ZentfWatchVariables, which takes variables and then their values, and gives
// the address of a new WeightWatch, or 0.
void RegisterWatchVariables();

// In eager.cc: the kernels that TensorFlow prefers for eager ops under TF_ENABLE_ZENDNN_OPTS=1.
void RegisterEagerKernels();

// In in_place.cc: InplaceUpdate, InplaceAdd and InplaceSub, which report their writes.
void RegisterInPlaceKernels();

// False if a GPU has kept us from replacing one of those three.
bool InPlaceOpsReportWrites();

// In slice_assign.cc: ResourceStridedSliceAssign, which holds the variable's lock while it writes.
void RegisterSliceAssign();

}  // namespace zentf::tf_ops
