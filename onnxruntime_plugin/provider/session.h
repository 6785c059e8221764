// What all the regions of one session share.
#pragma once

#include "engine/base/precision.h"
#include "onnxruntime_plugin/provider/initialisers.h"
#include "onnxruntime_plugin/provider/threads.h"

namespace zentf::onnx {

inline constexpr char kProviderName[] = "ZentfExecutionProvider";

// docs/onnx.md describes them.
struct ProviderOptions {
  // Throws InvalidArgument for a name or a value that it does not know.
  static ProviderOptions Of(const ort::OrtSessionOptions* session_options);

  Precision precision;
  int threads = 0;
  bool deterministic = false;
  bool takes_all = false;
};

struct Session {
  explicit Session(const ProviderOptions& options) : options(options), threads(options.threads) {}

  const ProviderOptions options;
  SessionThreads threads;
  Initialisers initialisers;
};

}  // namespace zentf::onnx
