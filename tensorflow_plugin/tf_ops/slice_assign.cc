// ResourceStridedSliceAssign, which is `variable[...].assign(value)`.
//
// TensorFlow's kernel lets go of the variable's lock before it writes. That is safe only while the
// variable stays in copy-on-read mode, and our graphs end that mode for a table that they must hold
// (pass/splice.cc). Say that one thread has written half of its slice, when a call ends the mode
// and takes a reference. The next sparse op of any thread then moves the variable to a copy, and
// the second half of the slice goes to the buffer that was left behind. So our own kernel takes its
// place, and keeps the lock until it has written.
#include "engine/steps/copy.h"
#include "engine/steps/layout.h"
#include "tensorflow_plugin/tf/buffer.h"
#include "tensorflow_plugin/tf_ops/kernel.h"

namespace zentf::tf_ops {
namespace {

// Inputs: the variable's handle, begin, end, strides and the value.
Operator MakeSliceAssign(const tf::Attributes& attributes) {
  const schema::StridedSlice masks = {
      attributes.Integer("begin_mask"), attributes.Integer("end_mask"),
      attributes.Integer("ellipsis_mask"), attributes.Integer("new_axis_mask"),
      attributes.Integer("shrink_axis_mask")};
  return [masks](const Context& context, Inputs inputs, Outputs /*outputs*/) {
    const Tensor& value = inputs[4];
    const auto copy = [&](void* target, const void* source, int64_t bytes) {
      steps::CopyBytes(context, target, source, bytes);
    };
    tf::VariableAccess variable(RunningKernel(), HandleOf(inputs[0]));
    Tensor target;
    Adopt(variable.Update(static_cast<tf::TF_DataType>(value.dtype), copy), target);
    const steps::Selection slice =
        steps::SliceOf(target.shape, masks, inputs[1], inputs[2], inputs[3]);
    steps::Assign(context, value, target, slice);
  };
}

}  // namespace

void RegisterSliceAssign() {
  if (!tf::VariableAccess::IsSupported()) return;
  // These are all the types of which a region can hold a table.
  for (const DType dtype : {DType::kFloat, DType::kBFloat16, DType::kHalf, DType::kInt8,
                            DType::kUInt8, DType::kInt32, DType::kInt64, DType::kBool}) {
    RegisterKernel<MakeSliceAssign>("ResourceStridedSliceAssign", dtype, kAboveStock);
  }
}

}  // namespace zentf::tf_ops
