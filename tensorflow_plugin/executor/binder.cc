#include "tensorflow_plugin/executor/binder.h"

#include <algorithm>

namespace zentf::executor {
namespace {

// An ensemble, or a few adapters. Old weights that the user has merely kept look the same to us, so
// both their number and the calls for which they lie idle are bounded.
constexpr size_t kMostSets = 16;
constexpr uint64_t kLongestIdle = 1024;

// In calls between two attempts to cache.
constexpr int kLongestPause = 64;

}  // namespace

Binder::Binder(const Executable& executable, const Lender& lender)
    : executable_(executable), lender_(lender), backoffs_(executable.recipes().size()) {}

Bound Binder::Bind(const Context& context, std::span<const Tensor> inputs) {
  if (Bound own = shelf_.Take(context.pool())) {
    if (Fits(*own, inputs)) return own;
    own.Discard();
  }

  const std::scoped_lock lock(mutex_);
  ++calls_;
  if (kept_.size() > 1 && calls_ - kept_.back().last_call > kLongestIdle) kept_.pop_back();
  const auto found = std::find_if(kept_.begin(), kept_.end(),
                                  [&](const Kept& kept) { return Fits(kept, inputs); });
  if (found != kept_.end()) {
    found->last_call = calls_;
    std::rotate(kept_.begin(), found, found + 1);
    if (kept_.size() == 1) return shelf_.Add(context.pool(), kept_[0]);
    return Shelf<BoundWeights>::Once({{}, kept_[0].binding});
  }

  // What is outdated goes before its successor is made, so that the two never take memory together.
  shelf_.Clear();
  Parts parts = StillGood(inputs);
  Evict(parts);
  auto binding = std::make_shared<Binding>();
  for (size_t i = 0; i < parts.size(); ++i) {
    const Recipe& recipe = executable_.recipes()[i];
    if (parts[i] == nullptr && backoffs_[i].calls_to_skip > 0) {
      --backoffs_[i].calls_to_skip;
    } else if (parts[i] == nullptr) {
      parts[i] = Derived::Cached(context, recipe, inputs, lender_);
    }
    const auto part = parts[i] != nullptr ? parts[i] : Derived::Fleeting(context, recipe, inputs);
    for (const Tensor& result : part->results()) binding->values.push_back(result.Borrowed());
    binding->owners.push_back(part);
  }
  const bool whole = std::count(parts.begin(), parts.end(), nullptr) == 0;
  binding->unpacked = whole && !parts.empty();
  kept_.insert(kept_.begin(), {{std::move(parts), whole ? binding : nullptr}, calls_, calls_});
  return Shelf<BoundWeights>::Once({{}, binding});
}

bool Binder::Fits(const BoundWeights& kept, std::span<const Tensor> inputs) const {
  const auto fits = [&](const auto& part, const Recipe& recipe) {
    return part->IsOf(recipe, inputs);
  };
  return kept.binding != nullptr &&
         std::equal(kept.parts.begin(), kept.parts.end(), executable_.recipes().begin(), fits);
}

Binder::Parts Binder::StillGood(std::span<const Tensor> inputs) {
  Parts parts(backoffs_.size());
  for (const Kept& kept : kept_) {
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i] || !kept.parts[i] || !kept.parts[i]->IsOf(executable_.recipes()[i], inputs))
        continue;
      parts[i] = kept.parts[i];
      backoffs_[i] = {};
    }
  }
  return parts;
}

void Binder::Evict(const Parts& still_good) {
  const auto is_obsolete = [](const auto& part) { return part == nullptr || part->IsObsolete(); };
  const auto is_useful = [&](const Kept& kept) {
    return std::none_of(kept.parts.begin(), kept.parts.end(), is_obsolete);
  };
  auto evicted = std::stable_partition(kept_.begin(), kept_.end(), is_useful);
  evicted = kept_.begin() + std::min<ptrdiff_t>(evicted - kept_.begin(), kMostSets - 1);
  // Each part in a row that never served a second call lengthens the pause.
  for (size_t i = 0; evicted != kept_.end() && i < still_good.size(); ++i) {
    if (still_good[i] != nullptr || evicted->parts[i] == nullptr) continue;
    const int pause = evicted->last_call > evicted->first_call ? 0 : backoffs_[i].pause;
    backoffs_[i] = {std::min(kLongestPause, 2 * pause + 1), pause};
  }
  kept_.erase(evicted, kept_.end());
}

}  // namespace zentf::executor
