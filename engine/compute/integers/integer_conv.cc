#include "engine/compute/integers/integer_conv.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "engine/compute/products/matmul.h"

namespace zentf::compute {
namespace {

using microkernels::ActiveKernels;
using microkernels::OwnLevels;

// If more of an image's pixels than one in so many lose their precision as shorts, a few pixels or
// features have drowned out the others.
constexpr int64_t kPixelsForEachImprecise = 16;

int64_t BytesOfValue(const PackedMatrix& filter) { return 4 / ValuesPerWord(filter.format); }

// In bytes, over images whose rows lie `row` apart.
Patches BytePatches(const Geometry& g, int64_t pixel, int64_t row, int64_t rows) {
  Patches patches = {
      {g.images, g.y.output, g.x.output}, {rows * row, g.y.stride * row, g.x.stride * pixel}, {}};
  const int64_t touching = g.x.dilation == 1 ? g.x.taps : 1;
  for (int64_t y = 0; y < g.y.taps; ++y) {
    for (int64_t x = 0; x < g.x.taps; x += touching) {
      const int64_t tap = y * g.y.dilation * row + x * g.x.dilation * pixel;
      patches.runs.push_back({tap, tap + touching * pixel});
    }
  }
  return patches;
}

// Integer images with their padding.
class PaddedImages {
 public:
  // Writes that many pixels of an input row, which is counted over all the images.
  using RowWriter = FunctionRef<void(int64_t input_row, int64_t pixels, uint8_t* to)>;
  // Writes a pixel of that image's padding.
  using ZeroWriter = FunctionRef<void(int64_t image, uint8_t* to)>;

  PaddedImages(const Context& context, const Geometry& g, int64_t value_bytes, double value_cycles,
               RowWriter write_row, ZeroWriter write_zeros) {
    const int64_t pixel = g.input_channels * value_bytes, width = g.x.extent();
    const int64_t row_bytes = RoundUp(width * pixel + microkernels::kCodeSlack, kCacheLine);
    const int64_t rows = g.images * g.y.extent();
    size_t bytes = 0;
    if (__builtin_mul_overflow(rows, row_bytes, &bytes)) throw std::bad_alloc();
    memory_ = context.Allocate(bytes);
    patches_ = BytePatches(g, pixel, row_bytes, g.y.extent());
    const int64_t before = std::min(g.x.pad, width), copied = std::min(g.x.input, width - before);
    const double cycles = value_cycles * static_cast<double>(width * g.input_channels);
    context.ParallelRanges(rows, cycles, [&](Range some) {
      const ScratchOf<uint8_t> zeros(pixel);
      for (int64_t row = some.begin; row < some.end; ++row) {
        const int64_t image = row / g.y.extent(), y = row % g.y.extent() - g.y.pad;
        if (row == some.begin || y == -g.y.pad) write_zeros(image, zeros.data());
        uint8_t* const to = static_cast<uint8_t*>(memory_.get()) + row * row_bytes;
        const auto pad = [&](int64_t begin, int64_t end) {
          for (int64_t x = begin; x < end; ++x) std::memcpy(to + x * pixel, zeros.data(), pixel);
        };
        const bool is_inside = g.y.Inside(y);
        if (is_inside) write_row(image * g.y.input + y, copied, to + before * pixel);
        pad(0, before);
        pad(is_inside ? before + copied : before, width);
      }
    });
  }

  CodedRows rows() const { return {static_cast<const uint8_t*>(memory_.get()), &patches_}; }

 private:
  std::shared_ptr<void> memory_;
  Patches patches_;
};

void MultiplyPatches(const Context& context, const Convolution& conv, const PackedMatrix& filter,
                     const CodedRows& rows, CodedEnds ends, float* output) {
  Multiply(context, {.a = {nullptr, conv.geometry.output_pixels(), conv.depth()},
                     .rows = rows,
                     .b = &filter,
                     .c = output,
                     .c_stride = conv.geometry.output_channels,
                     .epilogue = conv.epilogue,
                     .coded = ends});
}

// Those of each image, as bytes. The scale is NaN for one that they cannot stand for.
std::vector<OwnLevels> MeasureSpans(const Context& context, const Geometry& g, const float* input) {
  std::vector<microkernels::Span> of_rows(g.images * g.y.input);
  const double cycles = 0.15 * static_cast<double>(g.input_row());
  context.ParallelRanges(std::ssize(of_rows), cycles, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      of_rows[row] = ActiveKernels().codes.span(input + row * g.input_row(), g.input_row());
  });
  std::vector<OwnLevels> levels;
  for (int64_t image = 0; image < g.images; ++image) {
    const std::span rows = std::span(of_rows).subspan(image * g.y.input, g.y.input);
    levels.push_back(microkernels::LevelsOver(Joined(rows)));
  }
  return levels;
}

// The greatest sum of `values` under one of the axis's windows. NaN if any is not finite.
float LargestWindow(const Axis& axis, const float* values) {
  float largest = 0, poison = 0;
  for (int64_t i = 0; i < axis.input; ++i) poison += values[i] * 0;
  for (int64_t position = 0; position < axis.output; ++position) {
    float sum = 0;
    for (int64_t tap = 0, at = axis.At(position, 0); tap < axis.taps; ++tap, at += axis.dilation)
      sum += axis.Inside(at) ? values[at] : 0;
    largest = std::max(largest, sum);
  }
  return largest + poison;
}

// The same as shorts, scaled so that no patch has too large a norm. The bound on that takes the
// largest window of each row, wherever it lies.
std::vector<OwnLevels> MeasureNorms(const Context& context, const Geometry& g, const float* balance,
                                    const float* input) {
  const int64_t channels = g.input_channels;
  std::vector<float> windows(g.images * g.y.input), magnitudes(windows.size());
  const double cycles = 0.2 * static_cast<double>(g.input_row());
  context.ParallelRanges(std::ssize(windows), cycles, [&](Range rows) {
    const Scratch squares(g.x.input);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      magnitudes[row] = ActiveKernels().codes.square_norms(
          {input + row * g.input_row(), channels}, g.x.input, channels, balance, squares.data());
      windows[row] = LargestWindow(g.x, squares.data());
    }
  });
  std::vector<OwnLevels> levels;
  for (int64_t image = 0; image < g.images; ++image) {
    const float magnitude =
        std::ranges::max(std::span(magnitudes).subspan(image * g.y.input, g.y.input));
    const float scale = microkernels::ScaleOfShorts(LargestWindow(g.y, &windows[image * g.y.input]),
                                                    magnitude, g.taps() * channels);
    levels.push_back({scale, scale > 0 ? 1 / scale : 0, 0});
  }
  return levels;
}

void ConvolveImageInFloats(const Context& context, Convolution conv, int64_t image,
                           const float* input, float* output) {
  Geometry& g = conv.geometry;
  g.images = 1;
  const Epilogue epilogue = conv.epilogue->From(image * g.output_pixels());
  conv.epilogue = &epilogue;
  conv.filter.precision = {};
  Convolve(context, conv, Image(input + image * g.y.input * g.input_row(), g.input_channels),
           output + image * g.y.output * g.output_row());
}

void ConvolveFloats(const Context& context, const Convolution& conv, const PackedMatrix& filter,
                    const float* input, float* output) {
  const Geometry& g = conv.geometry;
  const int64_t channels = g.input_channels, value_bytes = BytesOfValue(filter);
  const bool shorts = value_bytes == 2;
  std::vector<OwnLevels> levels =
      shorts ? MeasureNorms(context, g, Balance(filter), input) : MeasureSpans(context, g, input);
  std::vector<int64_t> imprecise(g.images * g.y.input);
  const auto write_row = [&](int64_t row, int64_t pixels, uint8_t* to) {
    const float* from = input + row * g.input_row();
    const OwnLevels& own = levels[row / g.y.input];
    if (!shorts) return ActiveKernels().codes.to_bytes(from, pixels * channels, own, to);
    imprecise[row] = ActiveKernels().codes.to_shorts({from, channels}, Balance(filter), own.factor,
                                                     {to, 2 * channels, pixels, channels});
  };
  const auto write_zeros = [&](int64_t image, uint8_t* to) {
    std::memset(to, levels[image].zero_point, channels * value_bytes);
  };
  const PaddedImages padded(context, g, value_bytes, 0.3, write_row, write_zeros);

  std::vector<int64_t> odd_images;
  for (int64_t image = 0; image < g.images; ++image) {
    const auto first = imprecise.begin() + image * g.y.input;
    const int64_t count = std::accumulate(first, first + g.y.input, int64_t{0});
    if (std::isnan(levels[image].scale) || count * kPixelsForEachImprecise > g.y.input * g.x.input)
      odd_images.push_back(image);
  }
  CodedRows rows = padded.rows();
  rows.image_levels = levels.data();
  rows.image_pixels = g.y.output * g.x.output;
  if (std::ssize(odd_images) < g.images) MultiplyPatches(context, conv, filter, rows, {}, output);
  for (const int64_t image : odd_images) ConvolveImageInFloats(context, conv, image, input, output);
}

}  // namespace

SymmetricSource AsFilter(const Matrix& filter, int64_t channels, int64_t width, bool dilated) {
  return {filter, channels, dilated ? channels : width * channels};
}

bool ConvolveInIntegers(const Context& context, const Convolution& conv, WeightFormat format,
                        const Image& input, float* output) {
  const Geometry& g = conv.geometry;
  const bool dilated = g.x.dilation > 1;
  using Layout = PackedForms::Key::Layout;
  const PackedForms::Matrices& filters = conv.filter.forms->Get(
      context, {dilated ? Layout::kRunsOfTaps : Layout::kRunsOfRows, 1, {format}}, [&] {
        const std::optional<PackedMatrix> packed = PackSymmetric(
            context, AsFilter(conv.FilterMatrix(), g.input_channels, g.x.taps, dilated), format);
        return packed ? PackedForms::Matrices{*packed} : PackedForms::Matrices();
      });
  if (filters.empty()) return false;
  // Each pixel is read twice, so a formula is applied once, beforehand.
  const int64_t size = input.Whole() != nullptr ? 0 : g.images * g.y.input * g.input_row();
  const Scratch whole(size, context.workspace());
  if (size > 0) input.ReadAll(context, size, whole.data());
  ConvolveFloats(context, conv, filters[0], size > 0 ? whole.data() : input.Whole(), output);
  return true;
}

void ConvolveCodes(const Context& context, const Convolution& conv, const PackedMatrix& filter,
                   const Codes& input, CodedEnds ends, float* output) {
  const Geometry& g = conv.geometry;
  const int64_t channels = g.input_channels, value_bytes = BytesOfValue(filter);
  const bool shorts = value_bytes == 2;
  if (shorts && conv.IsPointwise())
    return MultiplyPatches(context, conv, filter, {.to_widen = &input}, ends, output);
  if (!shorts && !g.y.Padded() && !g.x.Padded()) {
    const Patches patches = conv.IsPointwise()
                                ? Patches{{g.output_pixels()}, {channels}, {{0, channels}}}
                                : BytePatches(g, channels, g.input_row(), g.y.input);
    return MultiplyPatches(context, conv, filter, {input.data, &patches}, ends, output);
  }
  const auto write_row = [&](int64_t row, int64_t pixels, uint8_t* to) {
    if (shorts) return input.Widen(row * g.x.input, {to, 0, 1, pixels * channels});
    std::memcpy(to, input.From(row * g.x.input).data, pixels * channels);
  };
  const auto write_zeros = [&](int64_t /*image*/, uint8_t* to) {
    shorts ? void(std::memset(to, 0, 2 * channels)) : input.WriteZeros(to);
  };
  const PaddedImages padded(context, g, value_bytes, 0.1, write_row, write_zeros);
  MultiplyPatches(context, conv, filter, padded.rows(), ends, output);
}

}  // namespace zentf::compute
