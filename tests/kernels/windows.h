// Windows and images for the tests of convolutions and pooling.
#pragma once

#include <algorithm>

#include "engine/schema/program.h"
#include "tests/kernels/array.h"

namespace zentf::test {

inline constexpr schema::Window kSame = {{1, 1}, {1, 1}, {}, true};

inline schema::Window Strided(int64_t stride) { return {{stride, stride}, {1, 1}, {}, true}; }

inline schema::Window RandomWindow() {
  schema::Window window = {{Between(1, 3), Between(1, 3)}, {1, 1}, {}, Coin()};
  if (Between(0, 2) == 0) window.dilations = {Between(1, 3), Between(1, 3)};
  if (Between(0, 2) == 0)
    window.pads = {Between(0, 3), Between(0, 3), Between(0, 3), Between(0, 3)};
  return window;
}

// Large enough for one window of `taps`, but often smaller than that before the padding.
inline Dims RandomImage(const schema::Window& window, const Dims& taps, int64_t channels) {
  const auto side = [&](int axis) {
    const int64_t reach = (taps[axis] - 1) * window.dilations[axis] + 1;
    const int64_t least =
        window.same ? 1 : reach - window.pads[2 * axis] - window.pads[2 * axis + 1];
    return std::max<int64_t>(1, least) + Between(0, 8);
  };
  return {Between(1, 2), side(0), side(1), channels};
}

}  // namespace zentf::test
