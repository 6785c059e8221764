// The C API does not tell a kernel that its step was cancelled, as by a session's timeout.
#pragma once

#include <atomic>

#include "tensorflow_plugin/tf/types.h"

namespace zentf::tf {

// The flag that stock's loops look at. Null if the step cannot be cancelled, or if this release of
// TensorFlow does not keep the flag where we know to find it.
const std::atomic<bool>* CancellationFlag(const TF_OpKernelContext* context);

}  // namespace zentf::tf
