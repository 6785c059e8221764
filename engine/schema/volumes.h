// Operations that move a window over NDHWC volumes, which they see as stacks of frames. `window`
// moves within a frame. `across` moves from frame to frame, as if they were the rows of an image.
//
// A filter's axes are height, width, depth and then the two of channels. So it is also the 2-D
// filter for frames that lie side by side along the channels.
#pragma once

#include "engine/schema/windows.h"

namespace zentf::schema {

// Inputs: the volume and the filter. The channel counts imply the groups.
struct Conv3D {
  Window across;
  Window window;
  Precision precision = {};
  Formula epilogue;
  ZENTF_FIELDS(across, window, precision, epilogue)

  Traits traits() const {
    return {
        2 + EpilogueInputs(epilogue), 1, Work::kLayer, Reuse::kAcrossCalls, Fails::kOnShapes, 1};
  }
};

// Conv3DBackpropInputV2. Inputs: the output's shape, the filter, the volume.
struct ConvTranspose3D {
  Window across;
  Window window;
  Formula epilogue;
  ZENTF_FIELDS(across, window, epilogue)

  Traits traits() const {
    return {
        3 + EpilogueInputs(epilogue), 1, Work::kLayer, Reuse::kAcrossCalls, Fails::kOnShapes, 1};
  }
};

// Its windows have no dilations and no pads.
struct Pool3D {
  bool average = false;
  std::array<int64_t, 3> size = {1, 1, 1};
  Window across;
  Window window;
  Formula epilogue;
  ZENTF_FIELDS(average, size, across, window, epilogue)

  bool IsSound() const {
    const auto is_plain = [](const Window& each) {
      return each.pads == Window().pads && each.dilations == Window().dilations;
    };
    return std::ranges::min(size) >= 1 && std::ranges::max(size) <= INT32_MAX && is_plain(across) &&
           is_plain(window);
  }
  Traits traits() const {
    return {1 + EpilogueInputs(epilogue),
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnShapes,
            kPacksNothing};
  }
};

}  // namespace zentf::schema
