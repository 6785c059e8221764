#include "engine/executor/binder.h"

#include <algorithm>
#include <utility>

namespace zentf::executor {
namespace {

// An ensemble, or a few adapters. Old weights that the user has merely kept look the same to us, so
// both their number and the calls for which they lie idle are bounded.
constexpr size_t kMostSets = 16;
constexpr uint64_t kLongestIdle = 1024;

// In calls between two attempts to cache.
constexpr int kLongestPause = 64;

// Each weight has a few cache lines to be read, which are all asked for before the first is needed.
bool AreUnchanged(const BoundWeights& bound, const HeldWeight::Call& call) {
  for (const auto [weight, input] : bound.weights) weight->Prefetch();
  return std::ranges::all_of(bound.weights, [&](BoundWeights::Held held) {
    return held.weight->Check(call, call.inputs[held.input]);
  });
}

std::vector<BoundWeights::Held> WeightsOf(const BoundWeights::Parts& parts,
                                          std::span<const Recipe> recipes) {
  std::vector<BoundWeights::Held> weights;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (size_t source = 0; source < recipes[i].inputs.size(); ++source)
      weights.push_back({parts[i]->sources()[source].get(), recipes[i].inputs[source]});
  }
  std::ranges::sort(weights, {}, &BoundWeights::Held::weight);
  weights.erase(std::ranges::unique(weights, {}, &BoundWeights::Held::weight).begin(),
                weights.end());
  return weights;
}

}  // namespace

Binder::Binder(const Executable& executable, const HostMemory& host)
    : executable_(executable),
      host_(host),
      backoffs_(executable.recipes().size()),
      sweeper_([this](Sweeper::Garbage& garbage) { Sweep(garbage); }) {}

Bound Binder::Bind(const Context& context, Arguments inputs) {
  if (Bound own = copies_.Take(context.workspace())) {
    if (own->parts.empty()) return own;
    if (Fits(*own, inputs) && AreUnchanged(*own, {context, inputs, rounds_++})) return own;
    own.Discard();
  }

  const std::scoped_lock lock(mutex_);
  ++calls_;
  if (kept_.size() > 1 && calls_ - kept_.back().last_call > kLongestIdle) kept_.pop_back();
  const auto found = std::find_if(kept_.begin(), kept_.end(),
                                  [&](const Kept& kept) { return Fits(kept, inputs); });
  if (found == kept_.end() ||
      !AreUnchanged(*found, {context, inputs, kept_.size() == 1 ? rounds_++ : found->rounds++})) {
    return BindAnew(context, inputs);
  }
  found->last_call = calls_;
  std::rotate(kept_.begin(), found, found + 1);
  if (kept_.size() == 1) return copies_.Add(context.workspace(), kept_[0]);
  return PerWorkspace<BoundWeights>::Once({{}, kept_[0].binding});
}

Bound Binder::BindAnew(const Context& context, Arguments inputs) {
  // Parts may be taken over from an older set, or from another function.
  const HeldWeight::Call call = {context, inputs, rounds_++};
  for (const Recipe& recipe : executable_.recipes()) {
    for (const int32_t input : recipe.inputs) {
      HeldWeight::NoteVersion(inputs.KeyOf(input));
      if (const auto known = HeldWeight::Find(inputs[input], inputs.KeyOf(input)))
        known->Check(call, inputs[input]);
    }
  }

  // What is outdated goes before its successor is made, so that the two never take memory together.
  copies_.Clear();
  Parts parts = StillGood(inputs);
  Evict(parts);
  bool swept = !host_.knows_what_is_abandoned;
  auto binding = std::make_shared<Binding>();
  for (size_t i = 0; i < parts.size(); ++i) {
    const Recipe& recipe = executable_.recipes()[i];
    if (parts[i] == nullptr && backoffs_[i].calls_to_skip > 0) {
      --backoffs_[i].calls_to_skip;
    } else if (parts[i] == nullptr) {
      if (!std::exchange(swept, true)) sweeper_.SweepOthers();
      parts[i] = Derived::Cached(context, recipe, inputs, host_);
    }
    const auto part = parts[i] != nullptr ? parts[i] : Derived::Fleeting(context, recipe, inputs);
    for (const Tensor& result : part->results()) binding->values.push_back(result.Borrowed());
    binding->owners.push_back(part);
  }
  Kept kept = {{std::move(parts), nullptr}, calls_, calls_};
  if (std::ranges::count(kept.parts, nullptr) == 0) {
    binding->unpacked = !kept.parts.empty();
    kept.binding = binding;
    kept.weights = WeightsOf(kept.parts, executable_.recipes());
  }
  kept_.insert(kept_.begin(), std::move(kept));
  return PerWorkspace<BoundWeights>::Once({{}, binding});
}

bool Binder::Fits(const BoundWeights& kept, Arguments inputs) const {
  const auto fits = [&](const auto& part, const Recipe& recipe) {
    return part->IsOf(recipe, inputs);
  };
  return kept.binding != nullptr &&
         std::equal(kept.parts.begin(), kept.parts.end(), executable_.recipes().begin(), fits);
}

Binder::Parts Binder::StillGood(Arguments inputs) {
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
  for (size_t i = 0; evicted != kept_.end() && i < still_good.size(); ++i) {
    if (still_good[i] == nullptr && evicted->parts[i] != nullptr) BackOff(i, *evicted);
  }
  kept_.erase(evicted, kept_.end());
}

// Each part in a row that never served a second call lengthens the pause.
void Binder::BackOff(size_t recipe, const Kept& outdated) {
  const int pause = outdated.last_call > outdated.first_call ? 0 : backoffs_[recipe].pause;
  backoffs_[recipe] = {std::min(kLongestPause, 2 * pause + 1), pause};
}

// A set keeps its other parts, which its successor will take over.
void Binder::Sweep(Sweeper::Garbage& garbage) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  for (Kept& kept : kept_) {
    for (size_t i = 0; i < kept.parts.size(); ++i) {
      if (kept.parts[i] == nullptr || !kept.parts[i]->IsObsolete()) continue;
      BackOff(i, kept);
      garbage.push_back(std::move(kept.parts[i]));
      if (kept.binding == nullptr) continue;
      garbage.push_back(std::move(kept.binding));
      kept.weights.clear();
      copies_.Clear();
    }
  }
}

}  // namespace zentf::executor
