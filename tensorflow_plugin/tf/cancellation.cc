#include "tensorflow_plugin/tf/cancellation.h"

#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "engine/base/log.h"
#include "tensorflow_plugin/tf/api.h"

namespace zentf::tf {
namespace {

// Up to here, the manager is declared just before the span of the inputs in a context's parameters.
constexpr int kLastKnownRelease = 22;

// The start of tsl::CancellationManager.
struct Manager {
  bool is_cancelling;
  std::atomic<bool> is_cancelled;
};

// In words.
struct Places {
  size_t parameters;  // In the context.
  size_t manager;     // In the parameters.
};

bool FlagIsWhereExpected() {
  if (!ConstructManager || !CancelManager || !DestroyManager) return false;
  alignas(64) char room[1024];
  ConstructManager(room);
  const std::atomic<bool>& flag = reinterpret_cast<const Manager*>(room)->is_cancelled;
  const bool before = flag;
  CancelManager(room);
  const bool after = flag;
  DestroyManager(room);
  return !before && after;
}

// TF_NumInputs reads the size of that span. In a mock context whose words lead to blocks that hold
// their own positions, its answer tells which words it has followed.
std::optional<Places> FindPlaces() {
  if (Release() > kLastKnownRelease || !FlagIsWhereExpected()) {
    Log(LogLevel::kInfo, "a loop cannot be interrupted under this release of TensorFlow");
    return std::nullopt;
  }
  constexpr size_t kContextWords = 32;
  constexpr size_t kParameterWords = 128;
  std::vector<uintptr_t> blocks(kContextWords * kParameterWords);
  std::iota(blocks.begin(), blocks.end(), 0);
  const uintptr_t* mock[kContextWords];
  for (size_t i = 0; i < kContextWords; ++i) mock[i] = &blocks[i * kParameterWords];
  const auto found = static_cast<size_t>(TF_NumInputs(reinterpret_cast<TF_OpKernelContext*>(mock)));
  if (found >= blocks.size() || found % kParameterWords < 2) return std::nullopt;
  return Places{found / kParameterWords, found % kParameterWords - 2};
}

}  // namespace

const std::atomic<bool>* CancellationFlag(const TF_OpKernelContext* context) {
  static const std::optional<Places> places = FindPlaces();
  if (!places) return nullptr;
  const Manager* const* parameters =
      reinterpret_cast<const Manager* const* const*>(context)[places->parameters];
  const Manager* manager = parameters[places->manager];
  return manager != nullptr ? &manager->is_cancelled : nullptr;
}

}  // namespace zentf::tf
