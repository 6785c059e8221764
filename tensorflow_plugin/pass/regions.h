// Groups the nodes that we can run into regions. A region waits for all its inputs and then gives
// all its outputs, so two nodes may share one only if that makes no cycle, changes no node's frame
// or deadness, and makes nothing wait for an op that may in turn be waiting for it (a queue, a
// collective, Python).
//
// One rule gives all of that: nodes go together if they depend on the same set of TensorFlow's
// nodes. A node whose readers are all in one region then joins it, which can only delay a value
// that nobody else wants.
#pragma once

#include <vector>

#include "tensorflow_plugin/pass/survey.h"

namespace zentf::pass {

// Entries of the survey, in their order, with copies of the shared ones that they read.
using Region = std::vector<int>;

// Only those that are worth having.
std::vector<Region> FindRegions(const lowering::Facts& facts, const Survey& survey);

// Lists exist only inside a region. Bars every node that handles a list which would have to cross
// a boundary.
void BarEscapingLists(const lowering::Facts& facts, Survey& survey,
                      const std::vector<Region>& regions, Bars& bars);

}  // namespace zentf::pass
