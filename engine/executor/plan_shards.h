// Into how many shards a batch is cut. A pure function of sizes and a team.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/runtime/team.h"
#include "engine/schema/program.h"

namespace zentf::executor {

// For one thread.
double BatchCycles(const schema::LayerWork& work, int64_t examples);

struct ShardPlan {
  std::vector<Range> examples;  // Of each shard, whose threads are its part of team.Split().
  double cycles = 0;
};

// Few shards wait for each other at every layer and pass activations between caches. Many each read
// all the weights, and leave threads idle if the examples do not divide evenly.
ShardPlan PlanShards(const Team& team, const schema::LayerWork& work, int64_t examples);

}  // namespace zentf::executor
