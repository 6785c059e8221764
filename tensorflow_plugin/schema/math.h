// The operations that do a model's arithmetic. Tensors are float32 unless a comment says otherwise.
//
// An `epilogue` is a formula whose input 0 is the operation's own result. Its other inputs follow
// the operation's inputs, in order. Any input of a formula may be of any DType but kList (it is
// converted to float32) and of any shape that broadcasts, even one that enlarges the result.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

#include "tensorflow_plugin/base/dtype.h"
#include "tensorflow_plugin/base/formula.h"

namespace zentf::schema {

// Inputs: those of the formula.
struct Elementwise {
  static constexpr std::string_view kName = "Elementwise";
  Formula formula;
  auto Fields() { return std::tie(formula); }
};

// Inputs: a [..., M, K] and b [..., K, N], whose leading axes broadcast. b may be bfloat16.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  bool transpose_a = false;
  bool transpose_b = false;
  bool matrices_only = false;  // Ranks other than 2 are an error, as in TensorFlow's MatMul.
  bool bfloat16 = false;       // The operands may be rounded to bfloat16 where that is faster.
  Formula epilogue;
  auto Fields() { return std::tie(transpose_a, transpose_b, matrices_only, bfloat16, epilogue); }
};

// Products that share a, such as the query, key and value projections.
// Inputs: a, then each member's other inputs. Outputs: one for each member.
struct MatMulGroup {
  static constexpr std::string_view kName = "MatMulGroup";
  std::vector<MatMul> members;
  auto Fields() { return std::tie(members); }
};

// How a window moves over the height and width of an NHWC tensor.
struct Window {
  static constexpr int64_t kMaxExtent = 1 << 20;  // Keeps the arithmetic far from overflow.

  std::array<int64_t, 2> strides = {1, 1};
  std::array<int64_t, 2> dilations = {1, 1};
  std::array<int64_t, 4> pads = {};  // Top, bottom, left, right.
  bool same = false;                 // Then pads further, as SAME does.
  auto Fields() { return std::tie(strides, dilations, pads, same); }
};

// Inputs: an NHWC image, and a filter laid out as for the TensorFlow op. It may be bfloat16. After
// the epilogue's inputs come the image's further parts, and then the further inputs of `prologue`.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  enum class Kind : uint8_t {
    kOrdinary,   // Conv2D. The channel counts imply the groups.
    kDepthwise,  // DepthwiseConv2dNative, with any multiplier.
  };
  Kind kind = Kind::kOrdinary;
  Window window;
  bool bfloat16 = false;  // As in MatMul.
  Formula epilogue;
  int32_t parts = 1;       // The image is this many tensors, concatenated along the channels.
  Formula prologue = {};   // Applied to the image, its input 0, before any padding.
  bool row_means = false;  // A second output has the mean over the width, as an axis of size 1.
  auto Fields() { return std::tie(kind, window, bfloat16, epilogue, parts, prologue, row_means); }
};

// An ordinary convolution, a depthwise one and another ordinary one, each reading only the one
// before; the first or the last may be missing. Runs band by band where that keeps the tensors
// between them in the cache. Inputs: the image, then each stage's other inputs.
// No stage has parts or a prologue, and only the last may have row means.
struct ConvChain {
  static constexpr std::string_view kName = "ConvChain";
  std::vector<Conv> stages;
  auto Fields() { return std::tie(stages); }
};

// Conv2DBackpropInput. Inputs: the int32 output shape, the filter, the NHWC image.
struct ConvTranspose {
  static constexpr std::string_view kName = "ConvTranspose";
  Window window;
  Formula epilogue;
  auto Fields() { return std::tie(window, epilogue); }
};

// Input: an NHWC image. `window.pads` are zeros that take part, as from a Pad before the pooling;
// the padding of `window.same` does not. No dilation. Further parts follow the epilogue's inputs.
struct Pool {
  static constexpr std::string_view kName = "Pool";
  bool average = false;
  std::array<int64_t, 2> size = {1, 1};
  Window window;
  Formula epilogue;
  int32_t parts = 1;  // As in Conv.
  auto Fields() { return std::tie(average, size, window, epilogue, parts); }
};

// ResizeBilinear or ResizeNearestNeighbor. Inputs: an NHWC image, the int32 height and width.
struct Resize {
  static constexpr std::string_view kName = "Resize";
  bool nearest = false;
  bool align_corners = false;
  bool half_pixel_centers = false;
  Formula epilogue;
  auto Fields() { return std::tie(nearest, align_corners, half_pixel_centers, epilogue); }
};

// Over the last axis.
struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  auto Fields() { return std::tie(); }
};

// Over `axes` adjacent axes from `first_axis`, which counts from the end if it is negative.
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  enum class Kind : uint8_t { kSum, kMean, kMax };
  Kind kind = Kind::kSum;
  int32_t first_axis = 0;
  int32_t axes = 1;
  bool keep_dims = false;
  auto Fields() { return std::tie(kind, first_axis, axes, keep_dims); }
};

// (x - mean) / sqrt(variance + epsilon) over the axes from `first_axis` (as in Reduce) to the last.
// Gamma and beta belong in the epilogue. Inputs: x, then a tensor to add to it first if `residual`.
struct Norm {
  static constexpr std::string_view kName = "Norm";
  bool centred = true;  // False takes the mean to be zero: RMSNorm.
  bool residual = false;
  int32_t first_axis = -1;
  int32_t axes = 1;  // How many that must be; any other rank is an error.
  float epsilon = 0;
  Formula epilogue;
  auto Fields() { return std::tie(centred, residual, first_axis, axes, epsilon, epilogue); }
};

// weights(softmax(scores(q x transposed k))) x v, without storing the whole score matrix.
// Inputs: q, k, v; past_k and past_v if `past`; the further inputs of `scores`; those of `weights`.
//
// Transposed by their axes (as by Transpose's perm), q, k and v are [..., T, D], [..., S, D] and
// [..., S, E], of one rank, with leading axes that broadcast. The output is [..., T, E] transposed
// by `output_axes`. The formulas see [..., T, S]; their inputs may enlarge any axis but S.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  std::vector<int32_t> q_axes, k_axes, v_axes, output_axes;
  bool past = false;       // past_k and past_v, laid out as k and v, come before them along S.
  int32_t kv_repeats = 1;  // Along the last leading axis, query head h reads head h / kv_repeats.
  Formula scores;          // Scale and masks.
  Formula weights;
  auto Fields() {
    return std::tie(q_axes, k_axes, v_axes, output_axes, past, kv_repeats, scores, weights);
  }
};

// One part of an Embedding's output. Tables are [rows, D], and ids are int32 or int64.
struct Lookup {
  enum class Kind : uint8_t {
    kGiven,     // Input: a tensor [..., D], used as it is.
    kRows,      // Inputs: table, ids [...]. Gives [..., D].
    kBags,      // Inputs: table, ids [..., L]. Pools over L and gives [..., D].
    kSegments,  // Inputs: table, ids [n], sorted segment ids [n]. Gives [last segment + 1, D].
    kWeightedSegments,  // The same, then weights with n elements. Only with Pooling::kSum.
  };
  enum class Pooling : uint8_t { kSum, kMean, kSqrtN };
  Kind kind = Kind::kRows;
  Pooling pooling = Pooling::kSum;
  int64_t wrap = 0;  // Added to negative ids, as Keras does.
  auto Fields() { return std::tie(kind, pooling, wrap); }
};

// Lookups written side by side along the last axis, or stacked along a new axis before it.
// Inputs: those of each part in turn.
struct Embedding {
  static constexpr std::string_view kName = "Embedding";
  std::vector<Lookup> parts;
  bool stack = false;
  auto Fields() { return std::tie(parts, stack); }
};

}  // namespace zentf::schema
