#pragma once

#include <string>

#include "engine/base/json.h"
#include "onnxruntime_plugin/provider/partition.h"

namespace zentf::onnx {

// The nodes that stay with ONNX Runtime and why, for RecordGraph. Each region reports its own
// steps.
Json ReportOnRest(const Graph& graph, const Partition& partition);

// One line, for the log.
std::string Summary(const Graph& graph, const Partition& partition);

}  // namespace zentf::onnx
