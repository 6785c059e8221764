// What the front ends did and how long each step took, for `zentf explain`. c_api.h has the format.
#pragma once

#include <string>

#include "engine/base/json.h"

namespace zentf {

void StartRecording();
std::string StopRecording();

// Keeps a front end's report among the recent ones, and in the recording if one is on. The report
// has three lists of nodes: those "taken", the costly ones "left" with the host, and the "others".
void RecordGraph(const Json& graph);

// A JSON list, oldest first. A function is optimised once, which may be before anyone asks.
std::string RecentGraphs();

}  // namespace zentf
