// Tells the user what the pass did. `taken` and `reasons` have an element for each stock node.
#pragma once

#include <string>
#include <vector>

#include "tensorflow_plugin/pass/compile.h"

namespace zentf::pass {

// What was taken, and which costly nodes and which others were left, and why.
Json Report(const graphdef::StockGraph& graph, const std::vector<CompiledRegion>& regions,
            const std::vector<bool>& taken, const Reasons& reasons);

// One line that counts the nodes taken.
std::string Summary(const std::vector<CompiledRegion>& regions, const std::vector<bool>& taken);

}  // namespace zentf::pass
