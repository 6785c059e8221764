// Tensors of bytes that stand for floats, with their channels last.
#pragma once

#include <cstdint>

#include "engine/base/quantisation.h"
#include "engine/microkernels/symmetric.h"
#include "engine/runtime/context.h"

namespace zentf::compute {

// Someone else owns the bytes, and microkernels::kCodeSlack more after them.
struct Codes {
  uint8_t* data = nullptr;
  int64_t channels = 0;
  Levels levels;

  microkernels::CodeSource From(int64_t pixel) const { return {data + pixel * channels, channels}; }
  microkernels::CodeTarget Block(Range pixels, Range some_channels) const {
    return {data + pixels.begin * channels + some_channels.begin, channels, pixels.size(),
            some_channels.size()};
  }

  // Writes some pixels as shorts, less the zero point. They must have only one range.
  void Widen(int64_t first_pixel, const microkernels::CodeTarget& to) const {
    const auto zero_point = static_cast<int16_t>(*levels.Row(kLevelZeroPoint));
    microkernels::ActiveKernels().codes.widen(From(first_pixel), zero_point, to);
  }

  // One pixel that stands for zeros.
  void WriteZeros(uint8_t* to) const;
};

// Writes the levels of `count` ranges. Throws InvalidArgument where the framework would.
void FindLevels(const Quantisation& how, const float* lows, const float* highs, int64_t count,
                float* levels);

microkernels::Span SpanOf(const Context& context, const float* values, int64_t count);
microkernels::Span Joined(std::span<const microkernels::Span> spans);

// These take whole tensors. RoundToLevels may work in place.
void RoundToLevels(const Context& context, const float* from, int64_t pixels, int64_t channels,
                   const Levels& levels, float* to);
void Dequantise(const Context& context, const Codes& from, int64_t pixels, float* to);

// Of `count` codes with one range each. False, with nothing done, if their scales are too far
// apart.
bool AddCodes(const Context& context, const Codes& a, const Codes& b, int64_t count,
              const Codes& to);

// On this thread. Throws InvalidArgument for a NaN, so that a version in floats takes the call.
void Quantise(const microkernels::Source& from, const Codes& to, Range pixels, Range channels);
void Dequantise(const Codes& from, Range pixels, float* to);

// Calls visit(context, some pixels) for blocks whose floats stay in L1.
void ForEachPixelBlock(const Context& context, int64_t pixels, int64_t channels,
                       FunctionRef<void(const Context&, Range)> visit);

}  // namespace zentf::compute
