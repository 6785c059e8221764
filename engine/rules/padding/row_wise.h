// The nodes that treat each row by itself. See schema/padding.h for what a row is.
#pragma once

#include <optional>
#include <vector>

#include "engine/ir/builder.h"

namespace zentf::rules {

// How such a node reads one of its inputs.
enum class Reading : uint8_t {
  kSameRow,   // A row of its result needs just that row of the input.
  kRepeated,  // Likewise, but the input is repeated for all the examples, or all the positions.
  kAsAWhole,  // The input has no rows: a weight, a bias or an axis.
};

// One for each input. None if the node mixes rows, or if its results could not be bounded. An
// Attention counts as reading its queries by rows, and its keys as a whole.
std::optional<std::vector<Reading>> ReadingsOf(ir::Builder& builder, const ir::Node& node);

// Floats of at least three axes, of which all but the first two have constant sizes.
bool HasRows(ir::Value value);
int64_t RowSize(ir::Value value);

// Whether both have rows, and seem to have the same examples and positions.
bool HaveSameRows(ir::Value a, ir::Value b);

// Whether the node is an Attention that could do without the keys that its masks hide.
bool MayLackKeys(const ir::Node& node);

}  // namespace zentf::rules
