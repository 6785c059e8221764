#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "engine/microkernels/kernels.h"

namespace zentf::compute {

// The boxes that non-max suppression has taken so far. A box is two opposite corners, as y and x.
class TakenBoxes {
 public:
  int64_t size() const { return size_; }

  void Add(const float* corners) {
    if (size_ == room_) Grow();
    const Box box = Measure(corners);
    for (size_t column = 0; column < box.size(); ++column)
      memory_[column * room_ + size_] = box[column];
    ++size_;
  }

  // The box's intersection over union with each of them from `first` on. Valid until the next call.
  std::span<const float> Overlaps(const float* corners, int64_t first = 0) {
    float* overlaps = memory_.data() + Columns::kColumns * room_;
    microkernels::ActiveKernels().overlaps(
        Measure(corners).data(), {memory_.data() + first, room_, size_ - first}, overlaps);
    return {overlaps, static_cast<size_t>(size_ - first)};
  }

 private:
  using Columns = microkernels::BoxColumns;
  using Box = std::array<float, Columns::kColumns>;

  static Box Measure(const float* corners) {
    const float top = std::min(corners[0], corners[2]), left = std::min(corners[1], corners[3]);
    const float bottom = std::max(corners[0], corners[2]), right = std::max(corners[1], corners[3]);
    return {top, left, bottom, right, (bottom - top) * (right - left)};
  }

  void Grow() {
    const int64_t room = std::max<int64_t>(2 * room_, 32);
    std::vector<float> memory((Columns::kColumns + 1) * room);
    for (int column = 0; column < Columns::kColumns; ++column)
      std::copy_n(memory_.begin() + column * room_, size_, memory.begin() + column * room);
    memory_.swap(memory);
    room_ = room;
  }

  std::vector<float> memory_;  // The columns, and then one for the overlaps.
  int64_t room_ = 0;
  int64_t size_ = 0;
};

}  // namespace zentf::compute
