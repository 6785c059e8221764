#include "engine/compute/windows/conv.h"

#include <algorithm>

#include "engine/compute/integers/integer_conv.h"
#include "engine/compute/products/matmul.h"
#include "engine/compute/weights/scheme.h"
#include "engine/compute/windows/depthwise.h"
#include "engine/compute/windows/narrow_groups.h"
#include "engine/compute/windows/winograd.h"
#include "engine/runtime/context.h"

namespace zentf::compute {
namespace {

// One copy of the input costs little beside a product that reads it once for each tap, and spares
// the tile every test for edges. If `paired`, it is rounded to bfloat16 on the way.
std::shared_ptr<void> PadImages(const Context& context, const Convolution& conv, const Image& input,
                                bool paired) {
  const Geometry& g = conv.geometry;
  const Axis& z = conv.z;
  const int64_t channels = g.input_channels / z.taps;
  const int64_t rows = g.images * z.extent() * g.y.extent();
  const int64_t row_floats = g.x.extent() * channels;
  const int64_t row_words = paired ? row_floats / 2 : row_floats;
  size_t bytes = 0;
  if (__builtin_mul_overflow(rows, row_words * sizeof(float), &bytes)) throw std::bad_alloc();
  std::shared_ptr<void> padded = context.Allocate(bytes);
  const int64_t before = std::min(g.x.pad, g.x.extent());
  const int64_t copied = std::min(g.x.input, g.x.extent() - before);
  context.ParallelRanges(rows, 0.5 * static_cast<double>(row_floats), [&](Range range) {
    const Scratch unrounded(paired ? row_floats : 0);
    for (int64_t row = range.begin; row < range.end; ++row) {
      float* const out = static_cast<float*>(padded.get()) + row * row_words;
      float* const begin = paired ? unrounded.data() : out;
      float* next = begin;
      const int64_t y = row % g.y.extent() - g.y.pad;
      const int64_t frame = row / g.y.extent() % z.extent() - z.pad;
      if (g.y.Inside(y) && z.Inside(frame)) {
        const int64_t image = row / g.y.extent() / z.extent();
        const int64_t first = ((image * z.input + frame) * g.y.input + y) * g.x.input;
        next = std::fill_n(begin, before * channels, 0.0F);
        input.Read({first, first + copied}, {0, channels}, next, channels);
        next += copied * channels;
      }
      std::fill(next, begin + row_floats, 0.0F);
      if (paired) microkernels::ActiveKernels().gemm.round_to_pairs(begin, row_floats, out);
    }
  });
  return padded;
}

// Of the input, or of its `padded` copy. A pixel takes so many `words`.
Patches PatchesOf(const Convolution& conv, bool padded, int64_t words) {
  const Geometry& g = conv.geometry;
  const Axis& z = conv.z;
  const auto length = [&](const Axis& axis) { return padded ? axis.extent() : axis.input; };
  const int64_t row = length(g.x) * words;
  const int64_t frame = length(g.y) * row;
  Patches patches = {{g.images, z.output, g.y.output, g.x.output},
                     {length(z) * frame, z.stride * frame, g.y.stride * row, g.x.stride * words},
                     {}};
  for (int64_t y = 0; y < g.y.taps; ++y) {
    for (int64_t x = 0; x < g.x.taps; ++x) {
      for (int64_t depth = 0; depth < z.taps; ++depth) {
        const int64_t tap =
            depth * z.dilation * frame + y * g.y.dilation * row + x * g.x.dilation * words;
        // Taps that touch become one run, which is what makes a 3-channel stem efficient.
        if (patches.runs.empty() || patches.runs.back().end != tap)
          patches.runs.push_back({tap, tap});
        patches.runs.back().end += words / conv.groups;
      }
    }
  }
  return patches;
}

const PackedForms::Matrices& PackedFilters(const Context& context, const Convolution& conv,
                                           PackedForms& forms) {
  const Scheme scheme = conv.filter.forms != nullptr ? conv.FilterScheme() : Scheme();
  return forms.Get(context, {PackedForms::Key::Layout::kFilter, conv.groups, scheme}, [&] {
    const int64_t channels = conv.geometry.output_channels;
    const Matrix whole = conv.FilterMatrix();
    PackedForms::Matrices filters;
    for (int64_t group = 0; group < conv.groups; ++group) {
      const Matrix part = whole.Block({0, whole.rows}, EvenShare(channels, conv.groups, group));
      filters.push_back(conv.filter.forms != nullptr ? Pack(context, part, scheme)
                                                     : PackForOneCall(context, part));
    }
    return filters;
  });
}

}  // namespace

std::optional<WeightFormat> Convolution::Integers() const {
  // A stem gains little, and its weights must cancel exactly on flat areas. A layer with very few
  // pixels, such as a squeeze-and-excite gate, takes no time, and its errors reach every pixel.
  constexpr int64_t kLeastChannels = 16, kLeastPixels = 4;
  const Geometry& g = geometry;
  const Precision& asked = filter.precision;
  if (!(asked.integers || asked.shorts) || filter.forms == nullptr || groups != 1 || z.taps != 1 ||
      g.input_channels < kLeastChannels || g.y.output * g.x.output < kLeastPixels ||
      g.y.input * g.x.input == 0) {
    return std::nullopt;
  }
  const int64_t new_pixels = std::min(g.taps(), g.y.stride * g.x.stride);
  return ChooseIntegers(asked, {depth(), g.output_channels, new_pixels * g.input_channels,
                                FloatCyclesForPixel(*this)});
}

Scheme Convolution::FilterScheme() const {
  if (const auto integers = ReadsSinglePixels() ? Integers() : std::nullopt) return {*integers};
  return ChooseFilterScheme(filter.precision, depth(), geometry.output_channels / groups);
}

bool Convolution::IsPointwise() const {
  const auto plain = [](const Axis& axis) {
    return axis.taps == 1 && axis.stride == 1 && !axis.Padded();
  };
  return plain(z) && plain(geometry.y) && plain(geometry.x);
}

DirectConvolution::DirectConvolution(const Context& context, const Convolution& conv,
                                     const Image& input)
    : conv_(conv),
      image_(input),
      input_(input.Whole()),
      filters_(&PackedFilters(context, conv,
                              conv.filter.forms != nullptr ? *conv.filter.forms : own_forms_)) {
  const Geometry& g = conv.geometry;
  const int64_t channels = g.input_channels / conv.z.taps;
  paired_ = (*filters_)[0].format == WeightFormat::kBFloat16 && conv.groups == 1 &&
            conv.z.taps * g.taps() > 1 && channels % 2 == 0;
  if (paired_ || conv.z.Padded() || g.y.Padded() || g.x.Padded() ||
      (input_ == nullptr && (!conv.IsPointwise() || conv.groups > 1))) {
    padded_ = PadImages(context, conv, input, paired_);
    input_ = static_cast<const float*>(padded_.get());
    patches_ = PatchesOf(conv, true, channels / (paired_ ? 2 : 1));
  } else if (!conv.IsPointwise()) {
    patches_ = PatchesOf(conv, false, channels);
  }
}

Gemm DirectConvolution::GemmOf(int64_t group, Range pixels, float* output) const {
  const Geometry& g = conv_.geometry;
  const int64_t first_input = group * (g.input_channels / conv_.z.taps / conv_.groups);
  const int64_t first_output = group * (g.output_channels / conv_.groups);
  const int64_t skipped = patches_ ? 0 : pixels.begin * g.input_channels;
  return {.a = {input_ != nullptr ? input_ + skipped + first_input : nullptr, pixels.size(),
                conv_.depth(), g.input_channels},
          .rows = patches_            ? LeftRows(PatchRows{&*patches_, pixels.begin, paired_})
                  : input_ == nullptr ? LeftRows(PixelRows{&image_, pixels.begin})
                                      : LeftRows(),
          .b = &(*filters_)[group],
          .c = output + first_output,
          .c_stride = g.output_channels,
          .epilogue = conv_.epilogue,
          .first_row = pixels.begin,
          .first_column = first_output,
          .round_a = conv_.filter.precision.bfloat16,
          .original = conv_.FilterMatrix()};
}

bool MayOverwriteResidual(const Convolution& conv) {
  return conv.IsPointwise() && conv.groups == 1 && WritesOnce(conv.depth());
}

void Convolve(const Context& context, const Convolution& conv, const Image& input, float* output) {
  const Geometry& g = conv.geometry;
  if (const auto integers = conv.ReadsSinglePixels() ? std::nullopt : conv.Integers();
      integers && ConvolveInIntegers(context, conv, *integers, input, output)) {
    return;
  }
  const int side = WinogradSideFor(conv);
  // These read each pixel several times, so a formula is applied once, beforehand.
  const bool is_narrow = HasNarrowGroups(conv);
  if (conv.IsDepthwise() || is_narrow ? input.Whole() == nullptr
                                      : side > 0 && input.prologue != nullptr) {
    const int64_t size = g.images * g.y.input * g.input_row();
    const Scratch whole(size, context.workspace());
    input.ReadAll(context, size, whole.data());
    return Convolve(context, conv, Image(whole.data(), g.input_channels), output);
  }
  if (conv.IsDepthwise()) return ConvolveDepthwise(context, conv, input.Whole(), output);
  if (is_narrow) return ConvolveNarrowGroups(context, conv, input.Whole(), output);
  if (side > 0) return ConvolveWinograd(context, conv, side, input, output);
  ConvolveDirectly(context, conv, input, output);
}

void ConvolveDirectly(const Context& context, const Convolution& conv, const Image& input,
                      float* output) {
  const DirectConvolution direct(context, conv, input);
  const Range pixels = {0, conv.z.output * conv.geometry.output_pixels()};
  if (conv.groups == 1) return Multiply(context, direct.GemmOf(0, pixels, output));
  // All the groups of a few pixels together, because neighbouring groups share cache lines.
  constexpr int64_t kPixels = 48;
  const int64_t channels = conv.geometry.output_channels;
  const double cycles = ProductCycles(kPixels, conv.depth(), channels / conv.groups);
  context.ParallelRanges(
      CeilDiv(pixels.end, kPixels) * conv.groups, cycles, [&](const Context& context, Range tasks) {
        for (int64_t task = tasks.begin; task < tasks.end; ++task) {
          const int64_t first = task / conv.groups * kPixels;
          MultiplyHere(context, direct.GemmOf(task % conv.groups,
                                              {first, std::min(pixels.end, first + kPixels)},
                                              output + first * channels));
        }
      });
}

}  // namespace zentf::compute
