#include "tensorflow_plugin/tf_ops/kernel.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"
#include "engine/steps/copy.h"
#include "tensorflow_plugin/tf/api.h"
#include "tensorflow_plugin/tf/buffer.h"
#include "tensorflow_plugin/tf/cancellation.h"
#include "tensorflow_plugin/tf/status.h"
#include "tensorflow_plugin/tf_ops/thread_budget.h"

namespace zentf::tf_ops {
namespace {

// Copying this little costs less than lending our buffer, which the user might keep for long.
constexpr size_t kCopiedOutputBytes = 32 << 10;

struct Kernel {
  Footprint footprint;  // It goes last, when the model's weights have been freed.
  Operator run;
};

thread_local tf::TF_OpKernelContext* running_kernel = nullptr;

// Whether this thread's kernel runs in a loop of TensorFlow's, after the first iteration.
bool IsInLaterIteration() {
  return running_kernel != nullptr && tf::IterationOf != nullptr &&
         tf::IterationOf(running_kernel) > 0;
}

// It is told apart from ReleaseOurs by its address.
void ReleaseView(void* /*data*/, size_t /*bytes*/, void* view) {
  delete static_cast<Tensor*>(view);
}

bool IsInputItself(const Tensor& output) {
  if (output.ours || output.partial || tf::TF_NumDims(HandleOf(output)) != output.rank())
    return false;
  for (int axis = 0; axis < output.rank(); ++axis) {
    if (tf::TF_Dim(HandleOf(output), axis) != output.shape[axis]) return false;
  }
  return true;
}

void GetInput(tf::TF_OpKernelContext* context, int index, const tf::Status& status, Tensor& input) {
  tf::TF_Tensor* handle = nullptr;
  tf::TF_GetInput(context, index, &handle, status.get());
  if (handle == nullptr) status.ThrowIfFailed();
  Adopt(handle, input);
}

// The output is ours alone, or else a view of an input.
void SetOutput(const Context& threads, tf::TF_OpKernelContext* context, int index,
               const tf::Status& status, Tensor& output) {
  using Handle = std::unique_ptr<tf::TF_Tensor, decltype(tf::TF_DeleteTensor)>;
  const auto dtype = static_cast<tf::TF_DataType>(output.dtype);
  if (dtype != tf::TF_ExpectedOutputDataType(context, index) || output.dtype == DType::kList) {
    throw std::logic_error(StrCat("Output ", index, " of a zentf kernel has the wrong type"));
  }
  if (IsInputItself(output)) {
    tf::TF_SetOutput(context, index, HandleOf(output), status.get());
    return status.ThrowIfFailed();
  }
  const size_t bytes = output.bytes();
  const bool aligned = reinterpret_cast<uintptr_t>(output.data) % kCacheLine == 0;
  if (bytes <= kCopiedOutputBytes || output.partial || !aligned) {
    const Handle copy(tf::TF_AllocateOutput(context, index, dtype, output.shape.data(),
                                            output.rank(), bytes, status.get()),
                      tf::TF_DeleteTensor);
    status.ThrowIfFailed();
    steps::CopyBytes(threads, tf::TF_TensorData(copy.get()), output.data,
                     static_cast<int64_t>(bytes));
    return;
  }
  void* owner = output.ours ? static_cast<void*>(new std::shared_ptr<void>(std::move(output.owner)))
                            : new Tensor(output);
  const Handle loan(tf::TF_NewTensor(dtype, output.shape.data(), output.rank(), output.data, bytes,
                                     output.ours ? ReleaseOurs : ReleaseView, owner),
                    tf::TF_DeleteTensor);
  tf::TF_SetOutput(context, index, loan.get(), status.get());
  status.ThrowIfFailed();
}

void Compute(void* instance, tf::TF_OpKernelContext* context) {
  Kernel& kernel = *static_cast<Kernel*>(instance);
  const tf::Status status;
  try {
    Caller caller(ThreadsForCall(IntraOpThreadsOf(context)), DeterminismIsRequired(),
                  &kernel.footprint);
    caller.CancelWhen(tf::CancellationFlag(context));
    running_kernel = context;
    const int input_count = tf::TF_NumInputs(context);
    const int output_count = tf::TF_NumOutputs(context);
    std::vector<Tensor> tensors(input_count + output_count);
    const Inputs inputs = std::span(tensors).first(input_count);
    const Outputs outputs = std::span(tensors).last(output_count);
    for (int i = 0; i < input_count; ++i) GetInput(context, i, status, inputs[i]);
    kernel.run(caller.context(), inputs, outputs);
    for (int i = 0; i < output_count; ++i)
      SetOutput(caller.context(), context, i, status, outputs[i]);
  } catch (const std::exception&) {
    status.SetToCurrentException();
    tf::TF_OpKernelContext_Failure(context, status.get());
  }
  running_kernel = nullptr;
}

// A kernel goes when its model does, which is the time to give memory back.
void DestroyKernel(void* kernel) { delete static_cast<Kernel*>(kernel); }

}  // namespace

void ReleaseOurs(void* /*data*/, size_t /*bytes*/, void* owner) {
  delete static_cast<std::shared_ptr<void>*>(owner);
}

bool DeterminismIsRequired() {
  return tf::OpDeterminismRequired != nullptr && tf::OpDeterminismRequired();
}

void Adopt(tf::TF_Tensor* handle, Tensor& input) {
  input.owner = std::shared_ptr<tf::TF_Tensor>(handle, tf::TF_DeleteTensor);
  input.dtype = static_cast<DType>(tf::TF_TensorType(handle));
  input.data = tf::TF_TensorData(handle);
  input.shape = {};
  const int rank = tf::TF_NumDims(handle);
  for (int axis = 0; axis < rank; ++axis) input.shape.push_back(tf::TF_Dim(handle, axis));
}

tf::TF_OpKernelContext* RunningKernel() { return running_kernel; }

executor::HostMemory TensorFlowMemory() {
  const auto hold = [](const Tensor& input) -> std::shared_ptr<void> {
    std::shared_ptr<void> shared = tf::SharedHandleOn(HandleOf(input));
    return shared != nullptr ? shared : input.owner;
  };
  const auto may_change = [](const Tensor& held) {
    return !InPlaceOpsReportWrites() || tf::MayChangeUnseen(HandleOf(held), ReleaseOurs);
  };
  return {
      .hold = hold,
      .may_change = may_change,
      .is_abandoned = [](const Tensor& held) { return tf::IsLastReference(HandleOf(held)); },
      .counters = [](const Tensor& held) { return tf::ReferenceCountsOf(HandleOf(held)); },
      .is_busy = [] { return IsInLaterIteration() || CallerCount() > 1; },
      .references_per_input = 2,  // The executor's, and the handle that TF_GetInput makes.
      .knows_what_is_abandoned = tf::LayoutIsKnown(),
  };
}

void* internal::CreateKernel(KernelFactory factory, tf::TF_OpKernelConstruction* construction) {
  try {
    return new Kernel{{}, factory(tf::Attributes(construction))};
  } catch (const std::exception&) {
    const tf::Status status;
    status.SetToCurrentException();
    tf::TF_OpKernelConstruction_Failure(construction, status.get());
    return nullptr;
  }
}

void internal::RegisterKernel(const char* op, std::optional<DType> dtype, int priority,
                              void* (*create)(tf::TF_OpKernelConstruction*)) {
  const tf::Status status;
  tf::TF_KernelBuilder* builder =
      tf::TF_NewKernelBuilder(op, "CPU", create, Compute, DestroyKernel);
  tf::TF_KernelBuilder_Priority(builder, priority);
  if (dtype) {
    tf::TF_KernelBuilder_TypeConstraint(builder, "T", static_cast<tf::TF_DataType>(*dtype),
                                        status.get());
    status.ThrowIfFailed();
  }
  tf::TF_RegisterKernelBuilder(op, builder, status.get());
  status.ThrowIfFailed();
}

}  // namespace zentf::tf_ops
