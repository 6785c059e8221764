// Resizing with wide filters, and crops. tests/rewrites/test_resize.py compares every filter with
// TensorFlow's.
#include <algorithm>
#include <numbers>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

using Filter = schema::Resample::Kind;

Array Pair(double first, double second) {
  return Array({2}, {static_cast<float>(first), static_cast<float>(second)});
}

Array Photo(const Dims& shape) {
  return Coin() ? Uniform(shape) : Integers(shape, 0, 255).As(DType::kUInt8);
}

double KeysCubic(double x) {
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - x / 2) * x - 4) * x + 2 : 0;
}

double Sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / std::numbers::pi / x; }

double WeightOfPixel(const schema::Resample& resample, int64_t output, int64_t input,
                     float spacing) {
  if (resample.kind == Filter::kArea) {
    const double from = output * spacing, to = (output + 1) * spacing;
    return std::max(0.0, std::min<double>(to, input + 1) - std::max<double>(from, input));
  }
  const float place = (output + 0.5F) * spacing - 0.5F;  // The op defines that in float32.
  if (resample.kind == Filter::kBicubic)
    return KeysCubic(std::abs(input - std::rint(place * 1024.0) / 1024));
  const double x = std::abs(input - place) / (resample.antialias ? std::max(spacing, 1.0F) : 1);
  if (resample.kernel == SamplingKernel::kTriangle) return std::max(0.0, 1 - x);
  return x < 3 ? Sinc(x) * Sinc(x / 3) : 0;
}

Array Filtered(const schema::Resample& resample, const Array& image, int axis, int64_t outputs) {
  Dims shape = image.shape;
  const int64_t inputs = std::exchange(shape[axis], outputs);
  const int64_t run = Product(std::span(shape).subspan(axis + 1));
  Array result(shape);
  for (int64_t output = 0; output < outputs; ++output) {
    std::vector<double> weights;
    double total = 0;
    for (int64_t input = 0; input < inputs; ++input) {
      total += weights.emplace_back(
          WeightOfPixel(resample, output, input, static_cast<float>(inputs) / outputs));
    }
    // A weight is as far off as the float32 place that it comes from.
    const double error = 8 * kRoundoff * (inputs + 4) / total;
    for (int64_t i = 0; i < result.size() / outputs; ++i) {
      Sum sum;
      for (int64_t input = 0; input < inputs; ++input) {
        const bool is_near = weights[std::max<int64_t>(input - 1, 0)] != 0 || weights[input] != 0 ||
                             weights[std::min(input + 1, inputs - 1)] != 0;
        if (is_near)
          sum.Add(image[(i / run * inputs + input) * run + i % run],
                  {weights[input] / total, error});
      }
      result[(i / run * outputs + output) * run + i % run] = sum.Total();
    }
  }
  return result;
}

schema::Resample RandomFilter() {
  const Filter kind = OneOf({Filter::kBicubic, Filter::kArea, Filter::kScaleAndTranslate});
  return {kind, false, kind == Filter::kBicubic,
          OneOf({SamplingKernel::kLanczos3, SamplingKernel::kTriangle}), Coin()};
}

void CheckResample(schema::Resample resample, const Array& image, int64_t height, int64_t width) {
  const Array raw = Filtered(resample, Filtered(resample, image, 1, height), 2, width);
  const Tail tail = UsualTail(raw.shape);
  resample.epilogue = tail.formula;
  std::vector<Array> inputs = {image, Pair(height, width).As(DType::kInt32)};
  if (resample.kind == Filter::kScaleAndTranslate) {
    inputs.push_back(Pair(1.0 * height / image.shape[1], 1.0 * width / image.shape[2]));
    inputs.push_back(Pair(0, 0));
  }
  Check(resample, tail.Following(inputs), {tail.After(raw)});
}

TEST(Resample, RandomFiltersAndSizesOnEveryTail) {
  for (int round = 0; round < 105; ++round) {
    const int64_t channels = round < 70 ? round % 35 + 1 : 3;
    const int64_t width = round < 70 ? Between(1, 9) : round - 69;
    CheckResample(RandomFilter(), Photo({Between(1, 2), Between(1, 12), width, channels}),
                  Between(1, 7), Between(1, 9));
  }
}

TEST(Resample, LargeAndEmpty) {
  for (int round = 0; round < 3; ++round) {
    CheckResample(RandomFilter(), Photo({1, 130, 170, 3}), 37, 41);
    CheckResample(RandomFilter(), Photo({2, 15, 14, 3}), 60, 56);
  }
  CheckResample(RandomFilter(), Array({0, 4, 4, 3}), 8, 8);
}

TEST(Resize, StraightFromBytesOnEveryTail) {
  for (int round = 0; round < 70; ++round) {
    const schema::Resize resize = {false, false, Coin(), {}};
    const Array image =
        Integers({Between(1, 2), Between(1, 7), Between(1, 25), round % 35 + 1}, 0, 255);
    const int64_t height = Between(1, 6), width = Between(1, 12);
    Check(resize, {image.As(DType::kUInt8), Pair(height, width).As(DType::kInt32)},
          {reference::Resize(resize, image, height, width)});
  }
}

// The corners are eighths, and the crops have one more sample than a power of 2. So the samples'
// places are exact, even those on the image's edge.
TEST(Crop, RandomBoxesOnEveryTail) {
  for (int round = 0; round < 100; ++round) {
    const int64_t channels = round % 70 + 1, count = round < 97 ? Between(0, 4) : 60;
    const Array image = Photo({2, Between(1, 7), Between(1, 7), channels});
    const Array owners = Integers({count}, 0, 1).As(DType::kInt32);
    Array boxes = Integers({count, 4}, -2, 10);
    for (Number& corner : boxes.values) corner = corner.value / 8;
    schema::Crop crop = {Between(0, 3) == 0, -7};
    Array raw({count, OneOf({1, 2, 3, 5}), OneOf({1, 2, 3, 9}), channels});
    for (int64_t i = 0; i < raw.size(); ++i) {
      const int64_t pixel = i / channels, box = pixel / raw.shape[2] / raw.shape[1];
      const auto place = [&](int axis, int64_t index) {
        const double share = raw.shape[axis] == 1 ? 0.5 : 1.0 * index / (raw.shape[axis] - 1);
        return std::lerp(boxes[4 * box + axis - 1].value, boxes[4 * box + axis + 1].value, share) *
               (image.shape[axis] - 1);
      };
      const auto between = [&](double at, auto get) {
        if (crop.nearest) return get(std::lround(at));
        Sum sum;
        sum.Add(get(std::floor(at)));
        sum.Add(get(std::ceil(at)), at - std::floor(at));
        sum.Add(get(std::floor(at)), std::floor(at) - at);
        return sum.Total();
      };
      const double y = place(1, pixel / raw.shape[2] % raw.shape[1]);
      const double x = place(2, pixel % raw.shape[2]);
      const bool is_inside = y >= 0 && y <= image.shape[1] - 1 && x >= 0 && x <= image.shape[2] - 1;
      raw[i] = !is_inside ? Number(crop.outside) : between(y, [&](int64_t row) {
        row += static_cast<int64_t>(owners[box].value) * image.shape[1];
        return between(x, [&](int64_t column) {
          return image[(row * image.shape[2] + column) * channels + i % channels];
        });
      });
    }
    const Tail tail = UsualTail(raw.shape);
    crop.epilogue = tail.formula;
    const Array size = Pair(raw.shape[1], raw.shape[2]).As(DType::kInt32);
    Check(crop, tail.Following({image, boxes, owners, size}), {tail.After(raw)});
  }
}

}  // namespace
}  // namespace zentf::test
