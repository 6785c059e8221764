// A score is lowered only when its box comes to the front of the queue. The box is then compared
// with those taken since it was last there, and is taken itself if none of them lowers its score.
#include "engine/compute/boxes/suppress.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/compute/boxes/taken_boxes.h"
#include "engine/compute/reductions/ranking.h"

namespace zentf::compute {
namespace {

// NaN if the box is dropped. The latest overlap comes first, which decides how the product rounds.
float Lowered(float score, std::span<const float> overlaps, const Suppression& s, float sigma) {
  const bool is_soft = sigma > 0;
  if (!is_soft) {
    const float most =
        microkernels::ActiveKernels().reduce.maximum(overlaps.data(), std::ssize(overlaps));
    if (!std::isnan(most)) return most > s.iou_threshold ? NAN : score;
  }
  for (auto overlap = overlaps.rbegin(); overlap != overlaps.rend(); ++overlap) {
    if (*overlap == 0) continue;
    if (is_soft) {
      score *= std::exp(-0.5F / sigma * *overlap * *overlap);
    } else if (*overlap > s.iou_threshold) {
      return NAN;
    } else if (std::isnan(*overlap)) {
      score *= 0;  // What TensorFlow makes of a corner that is not finite.
    }
    if (score <= s.score_threshold) break;
  }
  return score;
}

}  // namespace

std::vector<Detection> Suppress(const Suppression& suppression, float sigma) {
  std::vector<Ranked> queue;
  for (int64_t box = 0; box < suppression.boxes; ++box) {
    if (suppression.scores[box] > suppression.score_threshold)
      queue.push_back(Rank(suppression.scores[box], box));
  }
  std::ranges::make_heap(queue, std::greater());
  std::vector<int32_t> compared(suppression.boxes);  // With how many of the taken boxes.
  std::vector<Detection> detections;
  TakenBoxes taken;
  while (taken.size() < suppression.most && !queue.empty()) {
    std::ranges::pop_heap(queue, std::greater());
    const int32_t box = IndexOf(queue.back());
    const float before = ScoreOf(queue.back());
    queue.pop_back();
    const float* corners = suppression.CornersOf(box, 0);
    const float score = Lowered(before, taken.Overlaps(corners, compared[box]), suppression, sigma);
    compared[box] = static_cast<int32_t>(taken.size());
    if (score == before) {
      taken.Add(corners);
      detections.push_back({box, 0, score});
    } else if (score > suppression.score_threshold) {
      queue.push_back(Rank(score, box));
      std::ranges::push_heap(queue, std::greater());
    }
  }
  return detections;
}

}  // namespace zentf::compute
