#include "onnxruntime_plugin/graph/graph.h"

namespace zentf::onnx {

std::vector<const Tensor*> Node::Reads() const {
  std::vector<const Tensor*> reads = inputs;
  std::erase(reads, nullptr);
  reads.insert(reads.end(), captures.begin(), captures.end());
  return reads;
}

}  // namespace zentf::onnx
