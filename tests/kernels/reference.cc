#include "tests/kernels/reference.h"

#include <algorithm>

namespace zentf::test::reference {
namespace {

// A window along the height (0) or the width (1).
struct Slide {
  Slide(const schema::Window& window, int axis, const Dims& image, int64_t taps)
      : size(image[axis + 1]),
        stride(window.strides[axis]),
        dilation(window.dilations[axis]),
        zeros_before(window.pads[2 * axis]),
        zeros_after(window.pads[2 * axis + 1]),
        before(zeros_before) {
    const int64_t padded = zeros_before + size + zeros_after;
    const int64_t reach = (taps - 1) * dilation + 1;
    while (outputs * stride + (window.same ? 1 : reach) <= padded) ++outputs;
    if (window.same) before += std::max<int64_t>(0, (outputs - 1) * stride + reach - padded) / 2;
  }

  int64_t At(int64_t output, int64_t tap) const {
    return output * stride + tap * dilation - before;
  }
  bool Inside(int64_t at) const { return at >= 0 && at < size; }
  bool InsideZeros(int64_t at) const { return at >= -zeros_before && at < size + zeros_after; }

  int64_t size, stride, dilation, zeros_before, zeros_after, before, outputs = 0;
};

class Sweep {
 public:
  Sweep(const schema::Window& window, const Dims& image, int64_t height, int64_t width)
      : images_(image[0]),
        height_(height),
        width_(width),
        y_(window, 0, image, height),
        x_(window, 1, image, width) {}

  Dims Shape(int64_t channels) const { return {images_, y_.outputs, x_.outputs, channels}; }

  // Calls visit(output pixel, tap, input pixel) for each tap over the image or over explicit
  // zeros. For those the input pixel is -1.
  template <typename Visit>
  void ForEachTap(Visit visit) const {
    for (int64_t pixel = 0; pixel < images_ * y_.outputs * x_.outputs; ++pixel) {
      const int64_t image = pixel / x_.outputs / y_.outputs;
      for (int64_t tap = 0; tap < height_ * width_; ++tap) {
        const int64_t y = y_.At(pixel / x_.outputs % y_.outputs, tap / width_);
        const int64_t x = x_.At(pixel % x_.outputs, tap % width_);
        if (!y_.InsideZeros(y) || !x_.InsideZeros(x)) continue;
        visit(pixel, tap, y_.Inside(y) && x_.Inside(x) ? (image * y_.size + y) * x_.size + x : -1);
      }
    }
  }

 private:
  int64_t images_, height_, width_;
  Slide y_, x_;
};

// As Sweep. Taps are numbered as the filter has them, with the depth innermost.
class VolumeSweep {
 public:
  VolumeSweep(const auto& operation, const Dims& volume, const Dims& taps)
      : volume_(volume),
        taps_(taps[2]),
        z_(operation.across, 0, volume, taps_),
        frame_(operation.window, {1, volume[2], volume[3], 1}, taps[0], taps[1]) {}

  Dims Shape(int64_t channels) const {
    return {volume_[0], z_.outputs, frame_.Shape(1)[1], frame_.Shape(1)[2], channels};
  }

  // Only those over the volume.
  void ForEachTap(const auto& visit) const {
    const int64_t inputs = volume_[2] * volume_[3], outputs = Product(frame_.Shape(1));
    for (int64_t frame = 0; frame < volume_[0] * z_.outputs; ++frame) {
      for (int64_t depth = 0; depth < taps_; ++depth) {
        const int64_t z = z_.At(frame % z_.outputs, depth);
        frame_.ForEachTap([&](int64_t pixel, int64_t tap, int64_t from) {
          if (from >= 0 && z_.Inside(z))
            visit(frame * outputs + pixel, tap * taps_ + depth,
                  (frame / z_.outputs * z_.size + z) * inputs + from);
        });
      }
    }
  }

 private:
  Dims volume_;
  int64_t taps_;
  Slide z_;
  Sweep frame_;
};

Array Totals(const Dims& shape, const std::vector<Sum>& sums) {
  Array result(shape);
  for (int64_t i = 0; i < result.size(); ++i) result[i] = sums[i].Total();
  return result;
}

Array Convolve(const auto& sweep, const Array& image, const Array& filter, int64_t group_inputs,
               int64_t outputs) {
  const int64_t inputs = image.shape.back();
  const int64_t group_outputs = outputs * group_inputs / inputs;
  std::vector<Sum> sums(Product(sweep.Shape(outputs)));
  sweep.ForEachTap([&](int64_t pixel, int64_t tap, int64_t from) {
    for (int64_t in = 0; from >= 0 && in < inputs; ++in) {
      const int64_t first = in / group_inputs * group_outputs;
      const int64_t row = tap * group_inputs + in % group_inputs;
      for (int64_t out = first; out < first + group_outputs; ++out) {
        sums[pixel * outputs + out].Add(image[from * inputs + in], filter[row * outputs + out]);
      }
    }
  });
  return Totals(sweep.Shape(outputs), sums);
}

// Its error at one output comes from the whole of its tile, and is never zero.
Array WithWinograd(Array result, const schema::Window& window, const Array& image,
                   const Array& filter) {
  if (filter.shape[0] != 3 || filter.shape[1] != 3 || window.strides[0] != 1) return result;
  const auto largest = [](const Array& array) {
    double most = 0;
    for (const Number& x : array.values)
      most = std::max(most, x.magnitude < kInf ? x.magnitude : 0);
    return most;
  };
  const double terms = Product(std::span(filter.shape).first(filter.rank() - 1));
  const double more = 128 * kRoundoff * largest(image) * largest(filter) * std::sqrt(terms);
  for (Number& number : result.values) number.error += more, number.whole = false;
  return result;
}

Array Spread(const auto& sweep, const Dims& shape, const Array& filter, const Array& image) {
  const int64_t outputs = shape.back(), inputs = image.shape.back();
  std::vector<Sum> sums(Product(shape));
  sweep.ForEachTap([&](int64_t pixel, int64_t tap, int64_t to) {
    for (int64_t out = 0; to >= 0 && out < outputs; ++out) {
      for (int64_t in = 0; in < inputs; ++in) {
        sums[to * outputs + out].Add(image[pixel * inputs + in],
                                     filter[(tap * outputs + out) * inputs + in]);
      }
    }
  });
  return Totals(shape, sums);
}

Array Pooled(const auto& sweep, bool average, const Array& image, bool skips_pads = false) {
  const int64_t channels = image.shape.back();
  Array result(sweep.Shape(channels), -kInf);
  std::vector<Sum> sums(result.size());
  std::vector<double> counts(result.size());
  sweep.ForEachTap([&](int64_t pixel, int64_t /*tap*/, int64_t from) {
    if (skips_pads && from < 0) return;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const double x = from >= 0 ? image[from * channels + channel].value : 0;
      const int64_t i = pixel * channels + channel;
      result[i] = Value(Opcode::kMax, result[i].value, x);
      sums[i].Add(x);
      ++counts[i];
    }
  });
  for (int64_t i = 0; average && i < result.size(); ++i) result[i] = sums[i].Total(counts[i]);
  return result;
}

}  // namespace

Array MatMul(const Array& a, const Array& b) {
  const int64_t rows = a.shape.end()[-2], depth = a.shape.back(), columns = b.shape.back();
  const Dims batch = Broadcast({a.shape.begin(), a.shape.end() - 2},  //
                               {b.shape.begin(), b.shape.end() - 2});
  const auto batch_of = [&](int64_t height, int64_t width) {
    Dims shape = batch;
    shape.push_back(height);
    shape.push_back(width);
    return shape;
  };
  const Array left = BroadcastTo(a, batch_of(rows, depth));
  const Array right = BroadcastTo(b, batch_of(depth, columns));
  std::vector<Sum> sums(Product(batch_of(rows, columns)));
  for (int64_t row = 0; row < Product(batch) * rows; ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t i = 0; i < columns; ++i) {
        sums[row * columns + i].Add(left[row * depth + k],
                                    right[(row / rows * depth + k) * columns + i]);
      }
    }
  }
  return Totals(batch_of(rows, columns), sums);
}

Array Conv(const schema::Conv& conv, const Array& image, const Array& filter) {
  const Dims& f = filter.shape;
  const Sweep sweep(conv.window, image.shape, f[0], f[1]);
  if (conv.kind == schema::Conv::Kind::kDepthwise)
    return Convolve(sweep, image, filter, 1, f[2] * f[3]);
  return WithWinograd(Convolve(sweep, image, filter, f[2], f[3]), conv.window, image, filter);
}

Array Conv3D(const schema::Conv3D& conv, const Array& volume, const Array& filter) {
  const Dims& f = filter.shape;
  return WithWinograd(Convolve(VolumeSweep(conv, volume.shape, f), volume, filter, f[3], f[4]),
                      conv.window, volume, filter);
}

Array ConvTranspose(const schema::Window& window, const Dims& shape, const Array& filter,
                    const Array& image) {
  return Spread(Sweep(window, shape, filter.shape[0], filter.shape[1]), shape, filter, image);
}

Array ConvTranspose3D(const schema::ConvTranspose3D& conv, const Dims& shape, const Array& filter,
                      const Array& volume) {
  return Spread(VolumeSweep(conv, shape, filter.shape), shape, filter, volume);
}

Array Pool(const schema::Pool& pool, const Array& image) {
  return Pooled(Sweep(pool.window, image.shape, pool.size[0], pool.size[1]), pool.average, image,
                pool.skips_pads);
}

Array Pool3D(const schema::Pool3D& pool, const Array& volume) {
  return Pooled(VolumeSweep(pool, volume.shape, {pool.size[1], pool.size[2], pool.size[0]}),
                pool.average, volume);
}

Array Resize(const schema::Resize& resize, const Array& image, int64_t height, int64_t width) {
  const Dims shape = {image.shape[0], height, width, image.shape[3]};
  // Where an output lies in the input. The op defines that in float32.
  const auto place = [&](int axis, int64_t index) {
    const auto from = static_cast<float>(image.shape[axis]), to = static_cast<float>(shape[axis]);
    const float scale = resize.align_corners && to > 1 ? (from - 1) / (to - 1) : from / to;
    float at = (static_cast<float>(index) + (resize.half_pixel_centers ? 0.5F : 0)) * scale;
    if (resize.nearest) at = resize.align_corners ? std::round(at) : std::floor(at);
    if (!resize.nearest && resize.half_pixel_centers) at -= 0.5F;
    return std::clamp<double>(at, 0, from - 1);
  };
  const auto between = [](double at, auto get) {
    const Number a = get(static_cast<int64_t>(at)), b = get(static_cast<int64_t>(std::ceil(at)));
    Sum sum;
    sum.Add(a);
    sum.Add(b, at - std::floor(at));
    sum.Add(a, std::floor(at) - at);
    return at == std::floor(at) ? a : sum.Total();
  };
  Array result(shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t pixel = i / shape[3], first_row = pixel / width / height * image.shape[1];
    result[i] = between(place(1, pixel / width % height), [&](int64_t y) {
      return between(place(2, pixel % width), [&](int64_t x) {
        return image[((first_row + y) * image.shape[2] + x) * shape[3] + i % shape[3]];
      });
    });
  }
  return result;
}

Array Softmax(const Array& logits, bool safe) {
  Array result(logits.shape);
  const int64_t count = logits.shape.back();
  for (int64_t first = 0; first < result.size(); first += count) {
    const std::span row(&logits[first], count);
    double most = -kInf, sum = 0, sum_error = 0;
    for (const Number& x : row) most = Value(Opcode::kMax, most, x.value);
    if (safe && most == -kInf) continue;
    const auto power = [&](const Number& x) {
      if (x.value - most < -1e4) return Number(0);
      const double shift = x.error + kRoundoff * (most - x.value + 4);
      return Number(std::exp(x.value - most), std::exp(x.value - most) * std::expm1(shift));
    };
    for (const Number& x : row) sum += power(x).value, sum_error += power(x).error;
    const double shared = 2 * sum_error / sum + (count + 2) * kRoundoff;
    for (int64_t i = 0; i < count; ++i) {
      const Number e = power(row[i]);
      result[first + i] = {e.value / sum, (e.error + e.value * shared) / sum + 0x1p-125};
    }
  }
  return result;
}

Array Reduce(const schema::Reduce& reduce, const Array& input) {
  using Kind = schema::Reduce::Kind;
  const int64_t first = reduce.first_axis + (reduce.first_axis < 0 ? input.rank() : 0);
  Dims shape;
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    const bool reduced = axis >= first && axis < first + reduce.axes;
    if (!reduced || reduce.keep_dims) shape.push_back(reduced ? 1 : input.shape[axis]);
  }
  const int64_t count = Product(std::span(input.shape).subspan(first, reduce.axes));
  const int64_t inner = Product(std::span(input.shape).subspan(first + reduce.axes));
  Array result(shape);
  for (int64_t i = 0; i < result.size(); ++i) {
    Sum sum;
    double most = -kInf;
    for (int64_t k = 0; k < count; ++k) {
      const Number& x = input[(i / inner * count + k) * inner + i % inner];
      sum.Add(x);
      most = Value(Opcode::kMax, most, x.value);
    }
    result[i] = reduce.kind == Kind::kMax ? most : sum.Total(reduce.kind == Kind::kSum ? 1 : count);
  }
  return result;
}

Array Norm(const schema::Norm& norm, const Array& input) {
  const int64_t count = Product(std::span(input.shape).last(norm.axes));
  Array result(input.shape);
  for (int64_t first = 0; first < result.size(); first += count) {
    const std::span row(&input[first], count);
    double mean = 0, variance = 0, centring_error = 0;
    for (const Number& x : row) mean += norm.centred ? x.value / count : 0;
    for (const Number& x : row) {
      variance += (x.value - mean) * (x.value - mean) / count;
      // A few roundings of the largest value, however long the row: the mean must not drift.
      centring_error = std::max(centring_error, x.error + 4 * kRoundoff * std::abs(x.value));
    }
    const double scale = 1 / std::sqrt(variance + norm.epsilon);
    for (int64_t i = 0; i < count; ++i) {
      const double y = (row[i].value - mean) * scale;
      result[first + i] = {y, centring_error * scale * (1 + std::abs(y)) +
                                  (count / 2 + 4) * kRoundoff * std::abs(y)};
      if (!std::isfinite(variance)) result[first + i] = y;
    }
  }
  return result;
}

Array GroupNorm(const schema::GroupNorm& norm, const Array& input) {
  const int64_t examples = input.shape[0], channels = input.shape.back();
  const int64_t groups = norm.groups > 0 ? norm.groups : channels;
  Array split = input;
  split.shape = {examples, input.size() / examples / channels, groups, channels / groups};
  const Array grouped = Transpose(split, {0, 2, 1, 3});
  Array result = Transpose(Norm({true, false, -2, 2, norm.epsilon, {}}, grouped), {0, 2, 1, 3});
  result.shape = input.shape;
  return result;
}

}  // namespace zentf::test::reference
