#pragma once

#include "engine/base/json.h"
#include "engine/base/refusal.h"
#include "tensorflow_plugin/graphdef/graph_def.h"

namespace zentf::lowering {

inline constexpr Reason kNoKernel = {Code::kUnknownOp, "we have no kernel for it"};
inline constexpr Reason kOddCycles = {Code::kControlFlow, "its graph has odd cycles"};

// For reports: the "node", its "op" and the "types" that it has, and the refusal's "code" and
// "reason". zentf/_remedies.py chooses its advice by all but the last.
Json DescribeRefusal(const graphdef::NodeDef& node, const Refusal& refusal);

}  // namespace zentf::lowering
