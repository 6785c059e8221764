// Runs our calls on the session's own threads. Those spin after each of ONNX Runtime's parallel
// ops, and would take the cores of our workers.
#pragma once

#include <mutex>

#include "engine/executor/model.h"
#include "onnxruntime_plugin/ort/types.h"

namespace zentf::onnx {

class SessionThreads {
 public:
  // 0 if the user has not said how many the session has.
  explicit SessionThreads(int count) : count_(count) {}

  // For calls that this thread makes while that context is valid.
  executor::CallOptions OptionsFor(const ort::OrtKernelContext* context);

 private:
  int count_;
  std::once_flag counted_;
};

}  // namespace zentf::onnx
