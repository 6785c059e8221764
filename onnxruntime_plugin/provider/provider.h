#pragma once

#include <memory>

#include "onnxruntime_plugin/provider/session.h"

namespace zentf::onnx {

// The execution provider of one session. ONNX Runtime asks it which nodes it takes, and then has it
// compile each group of them.
class Provider : public ort::OrtEp {
 public:
  explicit Provider(const ProviderOptions& options);

 private:
  void Claim(const ort::OrtGraph* graph, ort::OrtEpGraphSupportInfo* claims) const;
  bool MayClaimIn(const ort::OrtGraph* handle, const Graph& graph) const;

  const std::shared_ptr<Session> session_;
  bool has_compiled_ = false;
};

}  // namespace zentf::onnx
