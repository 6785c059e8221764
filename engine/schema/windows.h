// Operations that move a window over NHWC images.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "engine/base/formula.h"
#include "engine/base/precision.h"
#include "engine/base/quantisation.h"
#include "engine/schema/traits.h"

namespace zentf::schema {

// How a window moves over the height and width of an NHWC tensor.
struct Window {
  static constexpr int64_t kMaxExtent = 1 << 20;  // Keeps the arithmetic far from overflow.

  std::array<int64_t, 2> strides = {1, 1};
  std::array<int64_t, 2> dilations = {1, 1};
  std::array<int64_t, 4> pads = {};  // Top, bottom, left, right.
  bool same = false;                 // Then pads further, as SAME does.
  ZENTF_FIELDS(strides, dilations, pads, same)

  bool IsSound() const {
    const auto within = [](const auto& values, int64_t least) {
      return std::all_of(values.begin(), values.end(),
                         [&](int64_t value) { return value >= least && value <= INT32_MAX; });
    };
    return within(strides, 1) && within(dilations, 1) && within(pads, 0);
  }
};

// Inputs: an NHWC image, and a filter laid out as for the TensorFlow op. It may be bfloat16.
// operands.h has the places of the others. The image may be codes, and the filter is then packed
// for them unless it is depthwise; see quantisation.h.
struct Conv {
  ZENTF_ENUM(Kind,
             kOrdinary,  // Conv2D. The channel counts imply the groups.
             kDepthwise  // DepthwiseConv2dNative, with any multiplier.
  )
  Kind kind = Kind::kOrdinary;
  Window window;
  Precision precision = {};
  Formula epilogue;
  int32_t parts = 1;       // The image is this many tensors, concatenated along the channels.
  Formula prologue = {};   // Applied to the image, its input 0, before any padding.
  bool row_means = false;  // A second output has the mean over the width, as an axis of size 1.
  bool quantises = false;  // The result is codes, whose levels are the last input.
  Quantisation quantisation = {};
  ZENTF_FIELDS(kind, window, precision, epilogue, parts, prologue, row_means, quantises,
               quantisation)

  bool IsSound() const {
    return parts >= 1 && (!quantises || (quantisation.FitsBytes() && !row_means));
  }
  Traits traits() const {
    return {1 + parts + EpilogueInputs(epilogue) + EpilogueInputs(prologue) + (quantises ? 1 : 0),
            row_means ? 2 : 1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnShapes,
            1};
  }
};

// An ordinary convolution, a depthwise one and another ordinary one, each reading only the one
// before; the first or the last may be missing. Runs band by band where that keeps the tensors
// between them in the cache. No stage has parts, a prologue or codes, and only the last may have
// row means.
struct ConvChain {
  std::vector<Conv> stages;
  ZENTF_FIELDS(stages)

  bool IsSound() const {
    const auto is_plain = [](const Conv& conv) {
      return conv.parts == 1 && conv.prologue.empty() && !conv.quantises;
    };
    return !stages.empty() && stages.size() <= 3 &&
           std::all_of(stages.begin(), stages.end(), is_plain);
  }
  Traits traits() const {
    return {InputsOfAll(stages), stages.back().traits().outputs,
            Work::kLayer,        Reuse::kAcrossCalls,
            Fails::kOnShapes,    kPacksNothing};
  }
};

// Conv2DBackpropInput. Inputs: the int32 output shape, the filter, the NHWC image.
struct ConvTranspose {
  Window window;
  Formula epilogue;
  ZENTF_FIELDS(window, epilogue)

  Traits traits() const {
    return {
        3 + EpilogueInputs(epilogue), 1, Work::kLayer, Reuse::kAcrossCalls, Fails::kOnShapes, 1};
  }
};

// Input: an NHWC image. `window.pads` are zeros that take part, as from a Pad before the pooling;
// the padding of `window.same` does not. No dilation. The maximum of codes is codes, unless there
// are parts or an epilogue.
struct Pool {
  bool average = false;
  std::array<int64_t, 2> size = {1, 1};
  Window window;
  Formula epilogue;
  int32_t parts = 1;        // As in Conv.
  bool skips_pads = false;  // Nor do `window.pads`, each of which is then less than the size.
  ZENTF_FIELDS(average, size, window, epilogue, parts, skips_pads)

  bool KeepsCodes() const { return !average && parts == 1 && epilogue.empty(); }
  bool IsSound() const {
    const auto [top, bottom, left, right] = window.pads;
    return parts >= 1 && size[0] >= 1 && size[1] >= 1 &&
           (!skips_pads || (std::max(top, bottom) < size[0] && std::max(left, right) < size[1]));
  }
  Traits traits() const {
    return {parts + EpilogueInputs(epilogue),
            1,
            Work::kLayer,
            Reuse::kAcrossCalls,
            Fails::kOnShapes,
            kPacksNothing};
  }
};

}  // namespace zentf::schema
