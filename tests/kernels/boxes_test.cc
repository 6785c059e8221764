// Non-max suppression. The order of ties is TensorFlow's, and tests/rewrites/test_boxes.py checks
// it.
#include <algorithm>
#include <numeric>

#include "tests/kernels/harness.h"

namespace zentf::test {
namespace {

// No quotient of the areas of boxes with small whole corners comes within rounding of it.
constexpr float kIou = 0.31416F;

Array Threshold(double value) { return Array({}, Number(static_cast<float>(value))); }
Array BoxCount(double value) { return Array({}, Number(value)).As(DType::kInt32); }

Array DistinctScores(const Dims& shape) {
  Array scores(shape);
  for (int64_t i = 0; i < scores.size(); ++i) {
    scores[i] = static_cast<double>(i + 1);
    std::swap(scores[i], scores[Between(0, i)]);
  }
  return scores;
}

double Overlap(const Number* a, const Number* b) {
  double shared = 1, area_a = 1, area_b = 1;
  for (const int axis : {0, 1}) {
    const auto [from_a, to_a] = std::minmax(a[axis].value, a[axis + 2].value);
    const auto [from_b, to_b] = std::minmax(b[axis].value, b[axis + 2].value);
    shared *= std::max(0.0, std::min(to_a, to_b) - std::max(from_a, from_b));
    area_a *= to_a - from_a;
    area_b *= to_b - from_b;
  }
  return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

struct Detection {
  int64_t box, label;
  double score;
  const Number* corners;
};

std::vector<Detection> Greedily(std::vector<Detection> all, double least, size_t most_of_class,
                                size_t most) {
  std::ranges::sort(all, std::greater(), &Detection::score);
  std::vector<Detection> taken;
  for (const Detection& next : all) {
    size_t alike = 0;
    bool is_hidden = false;
    for (const Detection& earlier : taken) {
      if (earlier.label != next.label) continue;
      ++alike;
      is_hidden |= Overlap(earlier.corners, next.corners) > kIou;
    }
    if (!is_hidden && next.score > least && alike < most_of_class && taken.size() < most)
      taken.push_back(next);
  }
  return taken;
}

TEST(Suppress, EveryTailOfTakenBoxes) {
  for (int64_t count = 0; count <= 140; count += count < 40 ? 1 : 20) {
    const Array boxes = Integers({count, 4}, 0, OneOf({4, 20})), scores = DistinctScores({count});
    const int64_t most = Coin() ? count + 2 : Between(0, count), least = Between(0, count / 4);
    std::vector<Detection> all;
    for (int64_t box = 0; box < count; ++box)
      all.push_back({box, 0, scores[box].value, &boxes[4 * box]});
    const std::vector<Detection> taken = Greedily(all, least, most, most);
    const bool pads = Coin();
    Array indices({pads ? most : std::ssize(taken)}), kept = indices;
    for (size_t i = 0; i < taken.size(); ++i) indices[i] = taken[i].box, kept[i] = taken[i].score;
    Check(schema::Suppress{pads},
          {boxes, scores, BoxCount(most), Threshold(kIou), Threshold(least), Threshold(0)},
          {indices.As(DType::kInt32), kept, BoxCount(taken.size())});
  }
}

TEST(SuppressByClass, RandomSizesAndLimits) {
  for (int round = 0; round < 70; ++round) {
    const int64_t images = Between(1, 3), classes = Between(1, 9);
    const int64_t count = round < 66 ? round : Between(300, 900);
    const int64_t sets = Coin() ? 1 : classes, most_of_class = OneOf({1, 3, 50});
    const int64_t most = OneOf({1, 10, 100}), least = Between(0, images * count * classes / 2);
    const Array boxes = Integers({images, count, sets, 4}, 0, OneOf({4, 20}));
    const Array scores = DistinctScores({images, count, classes});
    Array corners({images, most, 4}), kept({images, most}), labels = kept, counts({images});
    for (int64_t image = 0; image < images; ++image) {
      std::vector<Detection> all;
      for (int64_t i = 0; i < count * classes; ++i) {
        const int64_t box = image * count + i / classes, label = i % classes;
        all.push_back({box, label, scores[box * classes + label].value,
                       &boxes[4 * (box * sets + label % sets)]});
      }
      int64_t place = image * most;
      for (const Detection& taken : Greedily(all, least, most_of_class, most)) {
        std::copy_n(taken.corners, 4, &corners[4 * place]);
        kept[place] = taken.score;
        labels[place++] = taken.label;
      }
      counts[image] = place - image * most;
    }
    Check(
        schema::SuppressByClass{.clips_boxes = false},
        {boxes, scores, BoxCount(most_of_class), BoxCount(most), Threshold(kIou), Threshold(least)},
        {corners, kept, labels, counts.As(DType::kInt32)});
  }
}

TEST(Suppress, RejectsWhatTensorFlowDoes) {
  const auto rejects = [](const Dims& boxes, const Dims& scores, double iou, const char* part) {
    CheckRejects(
        schema::Suppress(),
        {Array(boxes), Array(scores), BoxCount(2), Threshold(iou), Threshold(0), Threshold(0)},
        {part});
  };
  rejects({3, 5}, {3}, 0.5, "4 columns");
  rejects({3, 4}, {2}, 0.5, "incompatible");
  rejects({3, 4}, {3}, kNan, "iou_threshold");
  CheckRejects(schema::SuppressByClass(),
               {Array({1, 3, 2, 4}), Array({1, 3, 5}), BoxCount(2), BoxCount(2), Threshold(0.5),
                Threshold(0)},
               {"either 1 or num classes"});
}

}  // namespace
}  // namespace zentf::test
