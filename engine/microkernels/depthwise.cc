// Depthwise convolution: vectors run along the channels, and a tile is a run of adjacent pixels.
#include "engine/microkernels/destination.h"

namespace zentf::ZENTF_ISA {
namespace {

// Eight sums hide the latency of an FMA, and leave room for a filter row in 16 registers. A tile of
// seven serves maps of 7, 14 and 28 pixels without waste.
constexpr int kMostPixels = 8;

template <int kPixels, typename Lanes>
ZENTF_INLINE void WritePixels(const DepthwiseRow& row, int64_t x, int64_t channel, Lanes lanes,
                              Vec (&sums)[kPixels][1]) {
  FinishTile(sums, row.finish, x, channel, lanes);
  float* out = row.out + x * row.channels + channel;
  ZENTF_UNROLL for (int p = 0; p < kPixels; ++p, Advance(out, row.channels))
      Store(out, sums[p][0], lanes);
}

template <int kPixels, typename Lanes>
ZENTF_INLINE void WritePixels(const CodedDepthwiseRow& row, int64_t x, int64_t channel, Lanes lanes,
                              Vec (&sums)[kPixels][1]) {
  WriteAffine(sums, *row.to, x, channel, lanes);
}

// The ways to read a vector of channels. Codes are multiplied as floats, which hold them exactly:
// integer instructions gain only where several products meet in one lane.
struct Floats {
  using Row = DepthwiseRow;
  ZENTF_INLINE Floats(const Row& /*row*/, int64_t /*channel*/, int64_t /*filter_row*/) {}
  ZENTF_INLINE Vec operator()(const float* at, auto lanes) const { return Load(at, lanes); }
};

struct Neighbours {
  using Row = GroupedRow;
  ZENTF_INLINE Neighbours(const Row& row, int64_t /*channel*/, int64_t filter_row)
      : from(LaneNumbers() ^ static_cast<int32_t>(filter_row & (row.group_channels - 1))) {}
  ZENTF_INLINE Vec operator()(const float* at, auto lanes) const {
    return Permute(Load(at, lanes), from);
  }
  Ints from;
};

struct Codes {
  using Row = CodedDepthwiseRow;
  ZENTF_INLINE Codes(const Row& /*row*/, int64_t /*channel*/, int64_t /*filter_row*/) {}
  ZENTF_INLINE Vec operator()(const uint8_t* at, auto /*lanes*/) const {
    return ToFloats(LoadBytes(at));
  }
};

struct ShiftedCodes {
  using Row = CodedDepthwiseRow;
  ZENTF_INLINE ShiftedCodes(const Row& row, int64_t channel, int64_t /*filter_row*/)
      : zero_point(Load(row.zero_points + channel)) {}
  ZENTF_INLINE Vec operator()(const uint8_t* at, auto /*lanes*/) const {
    return ToFloats(LoadBytes(at)) - zero_point;
  }
  Vec zero_point;
};

// Each input is loaded once and meets every tap that covers it. Only the first and last few inputs
// of a tile can lie over the padding (see Sliding), so only those are tested.
// Out of line, since GCC keeps the sums on the stack once several tiles share a function.
template <typename Reader, int kTaps, int kStride, int kPixels>
[[gnu::noinline]] void SlidingTile(const typename Reader::Row& shared, int64_t x) {
  constexpr int kInputs = (kPixels - 1) * kStride + kTaps;
  const auto row = shared;  // A copy cannot alias the stores.
  const int64_t first = x * kStride - row.left_pad;
  for (int64_t next = 0; next < row.channels; next += kLanes) {
    // The last vector steps back over channels already done, so that it too is whole.
    const int64_t channel = next + kLanes <= row.channels ? next : row.channels - kLanes;
    Vec sums[kPixels][1];
    ForTile(sums, [](Vec& sum, int, int) ZENTF_INLINE_LAMBDA { sum = Vec{}; });
    const float* filter = row.filter + channel;
    for (int64_t y = 0; y < row.filter_rows; ++y) {
      const Reader read(row, channel, y);
      Vec taps[kTaps];
      ZENTF_UNROLL for (int t = 0; t < kTaps; ++t, Advance(filter, row.channels)) taps[t] =
          Load(filter);
      const auto* in = row.inputs[y] + first * row.channels + channel;
      ZENTF_UNROLL for (int i = 0; i < kInputs; ++i, Advance(in, row.channels)) {
        if (i < kTaps / 2 && first + i < 0) continue;
        if (i >= kInputs - kTaps / 2 && first + i >= row.input_width) continue;
        const Vec value = read(in, Whole());
        ZENTF_UNROLL for (int t = i % kStride; t < kTaps; t += kStride) {
          const int p = (i - t) / kStride;
          if (i >= t && p < kPixels) Accumulate(sums[p][0], value, taps[t]);
        }
      }
    }
    WritePixels(row, x, channel, Whole(), sums);
  }
}

// Returns false if the row is too narrow or too widely padded.
template <typename Reader, int kTaps, int kStride>
bool Sliding(const typename Reader::Row& row) {
  const int64_t width = row.output_width;
  const int64_t right_pad = (width - 1) * kStride + kTaps - row.left_pad - row.input_width;
  if (row.filter_width != kTaps || row.stride != kStride || row.dilation != 1 ||
      row.channels < kLanes || width < 4 || row.left_pad > kTaps / 2 || right_pad > kTaps / 2) {
    return false;
  }
  // The last tile steps back over pixels already done, too.
  const auto cover = [&](int64_t pixels, auto tile) {
    for (int64_t x = 0; x < width; x += pixels) tile(row, x + pixels <= width ? x : width - pixels);
  };
  const int64_t tiles = (width + kMostPixels - 1) / kMostPixels;
  if (width < 7 || (width > 8 && width <= 12)) {
    cover(4, SlidingTile<Reader, kTaps, kStride, 4>);
  } else if (tiles * 7 >= width) {
    cover(7, SlidingTile<Reader, kTaps, kStride, 7>);
  } else {
    cover(kMostPixels, SlidingTile<Reader, kTaps, kStride, kMostPixels>);
  }
  return true;
}

// Any filter, stride, dilation and channel count.
template <typename Reader, int kPixels>
[[gnu::noinline]] void GeneralTile(const typename Reader::Row& shared, int64_t x) {
  const auto row = shared;  // A copy cannot alias the stores.
  const int64_t first = x * row.stride - row.left_pad;
  const int64_t last = first + (kPixels - 1) * row.stride;
  const int64_t pixel_step = row.stride * row.channels;
  ForEachVector(row.channels, [&](int64_t channel, auto lanes) {
    Vec sums[kPixels][1];
    ForTile(sums, [](Vec& sum, int, int) ZENTF_INLINE_LAMBDA { sum = Vec{}; });
    const float* filter = row.filter + channel;
    for (int64_t y = 0; y < row.filter_rows; ++y) {
      const Reader read(row, channel, y);
      for (int64_t t = 0, shift = 0; t < row.filter_width;
           ++t, shift += row.dilation, filter += row.channels) {
        const Vec tap = Load(filter, lanes);
        const auto* in = row.inputs[y] + (first + shift) * row.channels + channel;
        if (first + shift >= 0 && last + shift < row.input_width) [[likely]] {
          ZENTF_UNROLL for (int p = 0; p < kPixels; ++p, Advance(in, pixel_step)) {
            sums[p][0] = MulAdd(read(in, lanes), tap, sums[p][0]);
          }
          continue;
        }
        ZENTF_UNROLL for (int p = 0; p < kPixels; ++p, Advance(in, pixel_step)) {
          const int64_t at = first + shift + p * row.stride;
          if (at >= 0 && at < row.input_width)
            sums[p][0] = MulAdd(read(in, lanes), tap, sums[p][0]);
        }
      }
    }
    WritePixels(row, x, channel, lanes, sums);
  });
}

// It takes any filter, but slides only one that is three taps wide.
template <typename Reader>
void FilterNarrow(const typename Reader::Row& row) {
  if (Sliding<Reader, 3, 1>(row) || Sliding<Reader, 3, 2>(row)) return;
  int64_t x = 0;
  for (; x + kMostPixels <= row.output_width; x += kMostPixels)
    GeneralTile<Reader, kMostPixels>(row, x);
  for (; x + 4 <= row.output_width; x += 4) GeneralTile<Reader, 4>(row, x);
  for (; x < row.output_width; ++x) GeneralTile<Reader, 1>(row, x);
}

template <typename Reader>
void Filter(const typename Reader::Row& row) {
  if (Sliding<Reader, 5, 1>(row) || Sliding<Reader, 5, 2>(row) || Sliding<Reader, 7, 1>(row))
    return;
  FilterNarrow<Reader>(row);
}

}  // namespace

void Depthwise(const DepthwiseRow& row) { Filter<Floats>(row); }

void Grouped(const GroupedRow& row) { FilterNarrow<Neighbours>(row); }

void CodedDepthwise(const CodedDepthwiseRow& row) {
  row.zero_points != nullptr ? Filter<ShiftedCodes>(row) : Filter<Codes>(row);
}

}  // namespace zentf::ZENTF_ISA
