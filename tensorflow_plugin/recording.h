// What the graph pass did and how long each step took, for `zentf explain`. c_api.h has the format.
#pragma once

#include <string>

namespace zentf {

void StartRecording();
std::string StopRecording();

// Keeps the pass's JSON report if a recording is on.
void RecordGraph(const std::string& report);

}  // namespace zentf
