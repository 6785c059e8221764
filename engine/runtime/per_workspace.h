#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "engine/runtime/memory.h"

namespace zentf {

// Where callers leave their own copies of something that seldom changes, each in the place of its
// workspace. Taking one and putting it back writes to no cache line that another caller uses.
template <typename T>
class PerWorkspace {
  struct Copy {
    T value;
    uint64_t edition;
  };

 public:
  // Puts its copy back when it ends, unless Clear has been called since the copy was made.
  class Loan {
   public:
    Loan(Loan&&) noexcept = default;
    Loan& operator=(Loan&&) noexcept = default;
    ~Loan() {
      if (copy_ != nullptr && owner_ != nullptr) owner_->Put(workspace_, std::move(copy_));
    }

    explicit operator bool() const { return copy_ != nullptr; }
    T& operator*() const { return copy_->value; }
    T* operator->() const { return &copy_->value; }
    void Discard() { copy_ = nullptr; }

   private:
    friend class PerWorkspace;
    Loan(PerWorkspace* owner, int workspace, Copy* copy)
        : owner_(owner), workspace_(workspace), copy_(copy) {}

    PerWorkspace* owner_;
    int workspace_;
    std::unique_ptr<Copy> copy_;
  };

  PerWorkspace() = default;
  PerWorkspace(const PerWorkspace&) = delete;
  PerWorkspace& operator=(const PerWorkspace&) = delete;
  ~PerWorkspace() {
    Clear();
    for (std::atomic<Place*>& place : places_) delete place.load();
  }

  // May give nothing.
  Loan Take(int workspace) {
    Place* place = places_[workspace].load(std::memory_order_acquire);
    return {this, workspace, place != nullptr ? place->copy.exchange(nullptr) : nullptr};
  }

  // The owner keeps these two from running at the same time.
  Loan Add(int workspace, T value) {
    if (places_[workspace] == nullptr) places_[workspace] = new Place;
    return {this, workspace, new Copy{std::move(value), edition_}};
  }
  void Clear() {
    ++edition_;
    for (std::atomic<Place*>& place : places_) {
      if (Place* used = place.load()) delete used->copy.exchange(nullptr);
    }
  }

  // For a value that is not to be kept.
  static Loan Once(T value) { return {nullptr, 0, new Copy{std::move(value), 0}}; }

 private:
  struct alignas(kCacheLine) Place {
    std::atomic<Copy*> copy = nullptr;
  };

  void Put(int workspace, std::unique_ptr<Copy> copy) {
    const uint64_t edition = copy->edition;
    Place& place = *places_[workspace].load(std::memory_order_acquire);
    delete place.copy.exchange(copy.release());
    if (edition != edition_) delete place.copy.exchange(nullptr);  // Clear may have missed it.
  }

  std::array<std::atomic<Place*>, kWorkspaces> places_ = {};
  std::atomic<uint64_t> edition_ = 0;
};

}  // namespace zentf
