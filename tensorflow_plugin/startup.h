// Whether this copy of the library works for TensorFlow or stands down. TensorFlow aborts the
// process if two plugins optimise CPU graphs or register one op, so at most one may be active.
#pragma once

namespace zentf {

// Decides on its first call. If the answer is yes it registers our kernels; if not, it says why.
bool Activate();

// Empty while this copy is active.
const char* InactiveReason();

}  // namespace zentf
