// Shows each step of a region in TensorFlow's profiler, under the name of the user's node.
#pragma once

#include "tensorflow_plugin/tf/types.h"

namespace zentf {

// TensorFlow insists on a profiler from each load. One that is not `working` reports nothing.
void DescribeProfiler(bool working, tf::TF_ProfilerRegistrationParams& params);

}  // namespace zentf
