// The input and output transforms of Winograd's convolution; vectors run along the channels.
//
// For finite points x_j, let M(x) be the product of all (x - x_j). Input row i has the coefficients
// of M(x) / (x - x_i), and the last row, for the point at infinity, those of M(x). Output k is the
// sum of x_i^k times product i, and the last also adds the product at infinity. The filter
// transform (compute/windows/winograd.cc) carries the divisions.
#include "engine/microkernels/finish.h"

namespace zentf::ZENTF_ISA {
namespace {

ZENTF_INLINE Vec Plus(Vec base, float factor, Vec value) {
  return MulAdd(Splat(factor), value, base);
}

// Points 0, 1, -1.
ZENTF_INLINE void Input(const Vec (&d)[4], Vec (&out)[4]) {
  out[0] = d[2] - d[0];
  out[1] = d[2] + d[1];
  out[2] = d[2] - d[1];
  out[3] = d[3] - d[1];
}

ZENTF_INLINE void Output(const Vec (&m)[4], Vec (&out)[2]) {
  out[0] = m[0] + m[1] + m[2];
  out[1] = m[1] - m[2] + m[3];
}

// Points 0, p, -p, q, -q.
constexpr float kP = kInnerPoint, kP2 = kP * kP;
constexpr float kQ = kOuterPoint, kQ2 = kQ * kQ;

ZENTF_INLINE void Input(const Vec (&d)[6], Vec (&out)[6]) {
  const Vec even_p = Plus(d[4], -kQ2, d[2]), odd_p = Plus(d[3], -kQ2, d[1]);
  const Vec even_q = Plus(d[4], -kP2, d[2]), odd_q = Plus(d[3], -kP2, d[1]);
  out[0] = Plus(even_p, -kP2, Plus(d[2], -kQ2, d[0]));
  out[1] = Plus(even_p, kP, odd_p);
  out[2] = Plus(even_p, -kP, odd_p);
  out[3] = Plus(even_q, kQ, odd_q);
  out[4] = Plus(even_q, -kQ, odd_q);
  out[5] = Plus(Plus(d[5], -kQ2, d[3]), -kP2, odd_p);
}

ZENTF_INLINE void Output(const Vec (&m)[6], Vec (&out)[4]) {
  const Vec even_p = m[1] + m[2], odd_p = m[1] - m[2];
  const Vec even_q = m[3] + m[4], odd_q = m[3] - m[4];
  out[0] = m[0] + even_p + even_q;
  out[1] = Plus(odd_p * kP, kQ, odd_q);
  out[2] = Plus(even_p * kP2, kQ2, even_q);
  out[3] = Plus(Plus(m[5], kP2 * kP, odd_p), kQ2 * kQ, odd_q);
}

// Transforms the columns of a square that get(i) reads, from top to bottom, then calls put(y, row)
// with each transformed row.
template <int kFrom, int kTo, typename Get, typename Put>
ZENTF_INLINE void TransformSquare(Get get, Put put) {
  const auto transform = [](const Vec(&from)[kFrom], Vec(&to)[kTo]) ZENTF_INLINE_LAMBDA {
    if constexpr (kFrom == kTo) {
      Input(from, to);
    } else {
      Output(from, to);
    }
  };
  Vec halfway[kTo][kFrom];
  ZENTF_UNROLL for (int x = 0; x < kFrom; ++x) {
    Vec column[kFrom];
    Vec transformed[kTo];
    ZENTF_UNROLL for (int y = 0; y < kFrom; ++y) column[y] = get(y * kFrom + x);
    transform(column, transformed);
    ZENTF_UNROLL for (int y = 0; y < kTo; ++y) halfway[y][x] = transformed[y];
  }
  ZENTF_UNROLL for (int y = 0; y < kTo; ++y) {
    Vec row[kTo];
    transform(halfway[y], row);
    put(y, row);
  }
}

template <int kSide>
void TransformInput(const float* const* pixels, int64_t channels, float* out, int64_t stride) {
  constexpr int kWide = kSide + 2;
  ForEachVector(channels, [&](int64_t channel, auto lanes) ZENTF_INLINE_LAMBDA {
    float* to = out + channel;
    TransformSquare<kWide, kWide>(
        [&](int i) ZENTF_INLINE_LAMBDA { return Load(pixels[i] + channel, lanes); },
        [&](int /*y*/, const Vec(&row)[kWide]) ZENTF_INLINE_LAMBDA {
          ZENTF_UNROLL for (int x = 0; x < kWide; ++x, Advance(to, stride))
              Store(to, row[x], lanes);
        });
  });
}

// The error of every output of a tile follows the largest of its products, whatever lies in that
// output's own window. This watches for outputs that are too small to bear that error.
template <int kSide>
class Doubt {
 public:
  ZENTF_INLINE void NoteProduct(Vec product) { level_ = Max(level_, Abs(product)); }

  // After all the products.
  ZENTF_INLINE void NoteOutput(int pixel, Vec output) {
    const Vec size = Abs(output);
    clear_ &= size >= level_ * kNoise;
    strong_ |= (size > level_ * kFaint) & (1 << pixel);
    pixels_ |= 1 << pixel;
  }

  // Whether an output is NaN or lost in the noise, as an exact zero is, or a pixel is faint in all
  // these channels, as it is beside a huge one. Products that are all zero give exact zeros.
  ZENTF_INLINE bool Arises() const {
    constexpr int kLost = 1 << 16, kNotZero = 1 << 17;
    const Ints flags = strong_ | (~(clear_ & (level_ < kHuge)) & kLost) | ((level_ > 0) & kNotZero);
    const auto either = [](Vec a, Vec b) { return FromBits(BitsOf(a) | BitsOf(b)); };
    const uint32_t any = BitsOf(AcrossLanes(reinterpret_cast<Vec>(flags), either))[0];
    return (any & kLost) != 0 || ((any & kNotZero) != 0 && (any & pixels_) != pixels_);
  }

 private:
  // Shares of the level. With 512 input channels the error's RMS is 4e-7 to 6e-7 of it.
  static constexpr float kNoise = 4e-6F;
  // An eighth of a typical output, which is about the level for F(2 x 2) and a fifth of it for
  // F(4 x 4). Eight channels are that small together by chance once in ten million times.
  static constexpr float kFaint = kSide == 2 ? 1.0F / 8 : 1.0F / 40;
  static constexpr float kHuge = 1e36F;  // The transform might overflow.

  Vec level_{};
  Ints clear_ = ~Ints{};
  Ints strong_{};  // A bit for each pixel.
  uint32_t pixels_ = 0;
};

template <int kSide>
bool TransformOutput(const float* products, int64_t stride, const int64_t* rows,
                     const Finish& shared, const Target& target, bool* doubts) {
  // Copies cannot alias the stores.
  const Finish finish = shared;
  const Target to = target;
  bool any = false;
  ForEachVector(to.columns, [&](int64_t channel, auto lanes) ZENTF_INLINE_LAMBDA {
    const float* column = products + channel;
    const float* at = column;
    Doubt<kSide> doubt;
    TransformSquare<kSide + 2, kSide>(
        [&](int i) ZENTF_INLINE_LAMBDA {
          if (i < kSide + 2) {
            at = column;
            Advance(column, stride);
          } else {
            Advance(at, (kSide + 2) * stride);
          }
          const Vec product = Load(at, lanes);
          doubt.NoteProduct(product);
          return product;
        },
        [&](int y, const Vec(&row)[kSide]) ZENTF_INLINE_LAMBDA {
          const int64_t* targets = rows + y * kSide;
          Vec pixels[kSide][1];
          ZENTF_UNROLL for (int x = 0; x < kSide; ++x) {
            pixels[x][0] = row[x];
            if (targets[x] >= 0) doubt.NoteOutput(y * kSide + x, row[x]);
          }
          FinishTileWith(pixels, finish, channel, lanes, [&] {
            return [&](int x) {
              return finish.residual +
                     (targets[x] < 0 ? rows[0] : targets[x]) * finish.residual_stride + channel;
            };
          });
          ZENTF_UNROLL for (int x = 0; x < kSide; ++x) {
            if (targets[x] >= 0)
              Store(to.data + targets[x] * to.stride + channel, pixels[x][0], lanes);
          }
        });
    any |= doubts[channel / kLanes] = doubt.Arises();
  });
  return any;
}

}  // namespace

constinit const WinogradKernels kWinograd[2] = {{TransformInput<2>, TransformOutput<2>},
                                                {TransformInput<4>, TransformOutput<4>}};

}  // namespace zentf::ZENTF_ISA
