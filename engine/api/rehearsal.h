// The forecast of a rehearsal, for `zentf explain`.
#pragma once

#include <string>

#include "engine/runtime/forecast.h"

namespace zentf {

// {"clusters": [the threads in each], "cycles_per_second": this core's, as the planners count them,
//  "steps": [{"node", "op", "shards", "threads", "tasks", "cycles", "busy_cycles"}]}
std::string EndRehearsalAsJson();

}  // namespace zentf
