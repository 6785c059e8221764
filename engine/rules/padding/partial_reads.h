// The ways in which a node that mixes rows may need only some of them.
#pragma once

#include <optional>
#include <vector>

#include "engine/ir/builder.h"

namespace zentf::rules {

struct PartialRead {
  enum class Kind : uint8_t {
    kPick,    // As x[:, 0], or a gather of each text's last token.
    kSelect,  // where(mask, x, other)
    kWeigh,   // A sum of x * mask. The other rows must be finite.
    kKeys,    // Those of an Attention, or its values.
    kCache,   // The first keys or values of a decoding loop, which fills in the others itself.
  };

  Kind kind;
  ir::Node* reader;
  size_t input;
  std::vector<ir::Node*> attentions = {};  // In the loop, that read a cache.

  ir::Value value() const { return reader->inputs[input]; }
};

std::optional<PartialRead> PartialReadOf(ir::Builder& builder, ir::Node& reader, size_t input);

// For a pick, the numbers of the rows that it needs. For a mask or a cache, a matrix that is zero
// where a row is not needed. Null if it cannot be known beforehand.
ir::Value RowsWantedBy(ir::Builder& builder, const PartialRead& read);

// The node that updates a cache in each iteration. Only Attentions read its result in the loop.
ir::Node& UpdateOf(const PartialRead& cache);

// The same node, and the cache before the loop, for the keys or the values of such an Attention.
ir::Node& UpdateBehind(ir::Builder& builder, ir::Value cache);
ir::Value FirstCacheBehind(ir::Builder& builder, const ir::Node& loop, ir::Value cache);

// The position at which an update writes.
ir::Value PositionOf(ir::Builder& builder, const ir::Node& update);

}  // namespace zentf::rules
