#pragma once

#include "engine/ir/match.h"

namespace zentf::rules {

// The part of an Embedding that has only one.
const schema::Lookup* LookupOf(ir::Value value);

// Whether `ids` names every row of `rows` in turn.
bool NamesEveryRow(ir::Value ids, ir::Value rows);

}  // namespace zentf::rules
