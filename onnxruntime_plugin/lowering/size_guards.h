// What a lowering has assumed about sizes that are open, to be checked at each call.
//
// Take positions[:, :length], of a table with 512 positions. ONNX clamps the end of a slice, so the
// result has min(length, 512) columns, which is no size that the rules can reason about. But the
// call for which the region is being compiled has a length of 20. So the lowering assumes that
// 512 - length >= 0, and takes `length` columns. A call that breaks this gets another compilation,
// in which the assumption is not granted.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/base/dims.h"
#include "engine/ir/function.h"

namespace zentf::onnx {

class SizeGuards {
 public:
  // The next input, and its shape in the example.
  void NoteInput(ir::Value input, const Dims& example);

  // Whether `dim` follows from the inputs' sizes, and is not negative in the example.
  bool Assume(const ir::Symbols& symbols, const ir::Dim& dim);

  bool HoldFor(std::span<const Dims> shapes) const;

 private:
  struct Axis {
    size_t input;
    int axis;
  };

  std::optional<int64_t> Evaluate(const ir::Symbols& symbols, const ir::Dim& dim,
                                  std::span<const Dims> shapes) const;
  std::optional<int64_t> EvaluateSymbol(const ir::Symbols& symbols, int32_t id,
                                        std::span<const Dims> shapes) const;

  std::vector<Dims> example_;
  std::map<int32_t, Axis> axes_;  // By their symbols.
  std::set<ir::Dim> assumed_;
  ir::Symbols symbols_;  // A copy, since the graph's go with the graph.
};

}  // namespace zentf::onnx
