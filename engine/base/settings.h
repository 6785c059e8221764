// The environment variables, read once. docs/settings.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/base/cpu.h"
#include "engine/base/log.h"
#include "engine/base/precision.h"

namespace zentf {

// What ZENTF_DISABLE can turn off, as X(name, its spelling there).
#define ZENTF_FEATURES(X)        \
  X(MatMul, "matmul")            \
  X(Conv, "conv")                \
  X(Pool, "pool")                \
  X(Softmax, "softmax")          \
  X(Norm, "norm")                \
  X(Attention, "attention")      \
  X(Embedding, "embedding")      \
  X(Elementwise, "elementwise")  \
  X(Epilogue, "epilogue")        \
  X(ConvChain, "conv_chain")     \
  X(Loop, "loop")                \
  X(Winograd, "winograd")        \
  X(WeightCache, "weight_cache") \
  X(Shards, "shards")            \
  X(Resize, "resize")            \
  X(Affinity, "affinity")        \
  X(Replay, "replay")            \
  X(Queue, "queue")              \
  X(Codes, "codes")              \
  X(Padding, "padding")

enum class Feature {
#define ZENTF_ENUMERATE(name, spelling) k##name,
  ZENTF_FEATURES(ZENTF_ENUMERATE)
#undef ZENTF_ENUMERATE
};

struct Settings {
  bool graphs = true;        // TF_ENABLE_ZENDNN_OPTS is not 0.
  bool eager = false;        // TF_ENABLE_ZENDNN_OPTS is 1.
  bool dump_graphs = false;  // ZENDNN_DUMP_GRAPH
  bool verify = false;       // ZENTF_VERIFY
  std::optional<Isa> isa_cap;
  Precision precision;
  LogLevel log_level = LogLevel::kWarning;
  uint32_t disabled = 0;  // One bit for each Feature.
};

// An unknown value gets one warning that lists the valid ones, and the default.
Settings ReadSettings();
const Settings& GetSettings();

constexpr bool IsEnabled(Feature feature, uint32_t disabled) {
  return (disabled >> static_cast<int>(feature) & 1) == 0;
}
inline bool Enabled(Feature feature) { return IsEnabled(feature, GetSettings().disabled); }

// Of the cache of packed weights. These are read again whenever a model is loaded.
struct CacheSettings {
  std::string folder;  // Absolute. Empty if there is no home folder to put it in.
  int64_t most_bytes = 0;
};
CacheSettings ReadCacheSettings();

// The best instruction set that both the CPU and ZENTF_ISA allow.
Isa ActiveIsa();

// A host's own kernels are faster than our portable ones, which run only if the user asks for them.
inline bool KernelsAreWanted() { return GetCpu().isa != Isa::kPortable || GetSettings().isa_cap; }

}  // namespace zentf
