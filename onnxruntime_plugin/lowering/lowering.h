// Translates ONNX nodes into the engine's operations. A node is ours exactly when that succeeds.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/api/engine.h"
#include "onnxruntime_plugin/graph/graph.h"
#include "onnxruntime_plugin/lowering/size_guards.h"

namespace zentf::onnx {

// Whether there is a lowering for it, which may still refuse a node.
bool IsKnownOp(std::string_view op);

// How a quantised tensor stands for floats: scale * (code - zero point).
struct QuantisedAs {
  ir::Value scale;  // These two are float32, and broadcast to the tensor.
  ir::Value zero_point;
  DType dtype = DType::kUInt8;  // Of the codes.
  ir::Value steps = {};         // code - zero point, as float32.
  ir::Value unrounded = {};     // The floats from which the codes were made, if we made them.
};

class Lowering {
 public:
  // A survey only finds out which nodes we can take, for a call of typical sizes. If a real call's
  // open sizes are then refused, it is compiled for its exact ones.
  explicit Lowering(compiler::Graph& graph) : graph_(graph), guards_(&typical_) {}
  // For the inputs that `guards` has noted. If it is null, nothing is assumed of open sizes.
  Lowering(compiler::Graph& graph, SizeGuards* guards) : graph_(graph), guards_(guards) {}

  bool is_survey() const { return guards_ == &typical_; }

  // Makes the tensor the graph's next parameter. Throws Refusal, as the next two do.
  ir::Value Declare(const Tensor& tensor, const std::vector<compiler::Graph::Size>& sizes);

  // A tensor that has no value yet is declared, with the sizes that the file gives it.
  ir::Value ValueOf(const Tensor& tensor);

  // Declares it with open sizes, unless it has a value or a rank. Release 1.23 shows none as 0.
  void AssumeRank(const Tensor& tensor, int rank);

  void Lower(const Node& node, ir::Scope* scope);

  void Bind(const Tensor& tensor, ir::Value value) { values_[&tensor] = value; }

  // The sums of an integer product are int32 in ONNX, and float32 here, which may not hold them
  // all. So such a tensor has no value, and only a cast to floats can read it. Null for any other.
  ir::Value SumsIn(const Tensor& tensor) const;
  void BindSums(const Tensor& tensor, ir::Value floats) { sums_[&tensor] = floats; }

  // Whether it is sure to be, or is assumed to be from now on.
  bool IsNotNegative(const ir::Dim& dim);

  compiler::Graph& graph() { return graph_; }
  const std::vector<const Tensor*>& parameters() const { return parameters_; }

  // For codes, and for the floats that were made of codes.
  std::map<ir::Value, QuantisedAs>& quantised() { return quantised_; }

 private:
  compiler::Graph& graph_;
  SizeGuards typical_;
  SizeGuards* const guards_;
  std::unordered_map<const Tensor*, ir::Value> values_;
  std::unordered_map<const Tensor*, ir::Value> sums_;
  std::vector<const Tensor*> parameters_;
  std::map<ir::Value, QuantisedAs> quantised_;
};

// Whether a constant is copied into the program. Any other is a weight.
bool IsInlined(const Tensor& tensor);

}  // namespace zentf::onnx
