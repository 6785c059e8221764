// Connects pass::Optimize to Grappler.
#pragma once

#include "tensorflow_plugin/tf/types.h"

namespace zentf {

// `device_type` must live for ever.
void DescribeGraphPass(const char* device_type, tf::TP_OptimizerRegistrationParams& params);

}  // namespace zentf
