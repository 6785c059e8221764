// What a compilation of a region assumes about the shapes of its inputs.
//
// ONNX Runtime enforces few of the shapes that a file declares, and files name their open sizes
// carelessly: tf2onnx gives each input's batch a name of its own. So a region is compiled for the
// shapes that it is really given. Say the first call brings [8, 20] and [8, 20], all declared open.
// That is compiled as [a, b] and [a, b]. If a later call brings [1, 1] and [1, 21], it is compiled
// as [a, b] and [a, c], which serves both. Signatures only get wider, so a region soon stops
// compiling.
#pragma once

#include <span>
#include <vector>

#include "engine/compiler/graph.h"
#include "onnxruntime_plugin/graph/graph.h"

namespace zentf::onnx {

class Signature {
 public:
  static Signature Exactly(std::span<const Dims> shapes);
  static Signature First(std::span<const Tensor* const> declared, std::span<const Dims> shapes);

  bool Admits(std::span<const Dims> shapes) const;

  // An empty axis is never open: ONNX gives a size of 0 other meanings.
  bool HasRanksAndEmptyAxesOf(std::span<const Dims> shapes) const;

  // The narrowest one that admits those shapes too. The function above must hold for them.
  Signature Widened(std::span<const Dims> shapes) const;

  std::vector<compiler::Graph::Size> SizesOf(size_t input) const;

 private:
  struct Axis {
    size_t input = 0;
    size_t axis = 0;

    int64_t In(std::span<const Dims> shapes) const { return shapes[input][axis]; }
    auto operator<=>(const Axis&) const = default;
  };

  // A fixed size, or the first of the open axes that it equals, which may be itself.
  using Size = std::variant<int64_t, Axis>;

  std::vector<std::vector<Size>> sizes_;
};

}  // namespace zentf::onnx
