// What the graph pass did and how long each step took, for `zentf explain`. c_api.h has the format.
#pragma once

#include <string>

namespace zentf {

void StartRecording();
std::string StopRecording();

// Keeps the pass's JSON report among the recent ones, and in the recording if one is on.
void RecordGraph(const std::string& report);

// A JSON list, oldest first. A function is optimised once, which may be before anyone asks.
std::string RecentGraphs();

}  // namespace zentf
