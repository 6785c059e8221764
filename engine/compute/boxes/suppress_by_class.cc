// A detector with 90 classes and room for 100 boxes would fill 90 lists of 100, and then keep 100
// of the 9,000. Going through the scores of all classes at once, best first, finds those 100 after
// little more than 100 candidates.
//
// That gives TensorFlow's result only if no two of those candidates have the same score. It orders
// ties by whatever a binary heap and std::sort make of all the candidates. So a tie sends the image
// the long way, which uses the same two algorithms on the same sequences.
#include <algorithm>
#include <cmath>
#include <optional>
#include <queue>

#include "engine/compute/boxes/suppress.h"
#include "engine/compute/boxes/taken_boxes.h"
#include "engine/compute/reductions/ranking.h"

namespace zentf::compute {
namespace {

// A confident detector fires at a few dozen anchors around each object.
constexpr int64_t kCandidatesForEachDetection = 8;
constexpr int64_t kLeastCandidates = 256;
constexpr int64_t kCandidatesGrowth = 8;

// Sorting a larger share of the scores takes longer than a heap for each class does.
constexpr int64_t kScoresForEachCandidate = 16;

constexpr int64_t kScannedRun = 1024;
constexpr double kCyclesToQueueBox = 20;

bool TakeIfApart(TakenBoxes& taken, const float* corners, float iou_threshold) {
  const auto is_too_much = [&](float overlap) { return overlap > iou_threshold; };
  if (std::ranges::any_of(taken.Overlaps(corners), is_too_much)) return false;
  taken.Add(corners);
  return true;
}

// In order. There are fewer only if no more pass the threshold.
std::vector<Ranked> BestScores(const Suppression& suppression, int64_t count) {
  std::vector<Ranked> best;
  float bar = suppression.score_threshold;
  const auto cut = [&] {
    std::ranges::nth_element(best, best.begin() + count - 1);
    best.resize(count);
    bar = ScoreOf(best.back());
  };
  const int64_t total = suppression.boxes * suppression.classes;
  for (int64_t first = 0; first < total; first += kScannedRun) {
    const float* scores = suppression.scores + first;
    int32_t places[kScannedRun];
    const int64_t found = microkernels::ActiveKernels().reduce.above(
        scores, std::min(kScannedRun, total - first), bar, places);
    for (const int32_t place : std::span(places, found)) {
      if (scores[place] > bar) best.push_back(Rank(scores[place], first + place));
    }
    if (std::ssize(best) >= 2 * count) cut();
  }
  if (std::ssize(best) > count) cut();
  std::ranges::sort(best);
  return best;
}

// None if it meets a tie, or needs too many candidates.
std::optional<std::vector<Detection>> BestFirst(const Suppression& s) {
  std::vector<Detection> detections;
  std::vector<TakenBoxes> taken(s.classes);
  const int64_t most_candidates =
      std::max(kLeastCandidates, s.boxes * s.classes / kScoresForEachCandidate);
  int64_t next = 0;
  for (int64_t count = std::max(kLeastCandidates, kCandidatesForEachDetection * s.most);;
       count *= kCandidatesGrowth) {
    const std::vector<Ranked> best = BestScores(s, std::min(count, most_candidates));
    const bool is_all = std::ssize(best) < std::min(count, most_candidates);
    // The last of a list that was cut may tie with one that is not in it.
    for (; next < std::ssize(best) - (is_all ? 0 : 1); ++next) {
      const float score = ScoreOf(best[next]);
      if (next + 1 < std::ssize(best) && ScoreOf(best[next + 1]) == score) return std::nullopt;
      const auto box = static_cast<int32_t>(IndexOf(best[next]) / s.classes);
      const auto label = static_cast<int32_t>(IndexOf(best[next]) % s.classes);
      if (taken[label].size() < s.most_of_class &&
          TakeIfApart(taken[label], s.CornersOf(box, label), s.iou_threshold)) {
        detections.push_back({box, label, score});
      }
      if (std::ssize(detections) == s.most) return detections;
    }
    if (is_all) return detections;
    if (count >= most_candidates) return std::nullopt;
  }
}

bool HasLowerScore(const Detection& a, const Detection& b) { return a.score < b.score; }

void FillClass(const Suppression& s, int32_t label, std::span<Detection> list) {
  const auto lower = [](const Detection& a, const Detection& b) { return HasLowerScore(a, b); };
  std::priority_queue<Detection, std::vector<Detection>, decltype(lower)> queue;
  for (int32_t box = 0; box < s.boxes; ++box) {
    const float score = s.scores[box * s.classes + label];
    if (score > s.score_threshold) queue.push({box, label, score});
  }
  for (TakenBoxes taken; taken.size() < std::ssize(list) && !queue.empty(); queue.pop()) {
    if (TakeIfApart(taken, s.CornersOf(queue.top().box, label), s.iou_threshold))
      list[taken.size() - 1] = queue.top();
  }
}

std::vector<Detection> ClassByClass(const Context& context, const Suppression& s) {
  // The empty places are sorted too, since they affect where the ties land.
  constexpr Detection kNone = {-1, -1, -INFINITY};
  const int64_t room = std::min(s.most_of_class, s.boxes);
  std::vector<Detection> all(room * s.classes, kNone);
  context.ParallelRanges(
      s.classes, kCyclesToQueueBox * static_cast<double>(s.boxes), [&](Range labels) {
        for (int64_t label = labels.begin; label < labels.end; ++label)
          FillClass(s, static_cast<int32_t>(label), std::span(all).subspan(label * room, room));
      });
  std::sort(all.begin(), all.end(),
            [](const Detection& a, const Detection& b) { return HasLowerScore(b, a); });
  const int64_t found = std::ranges::find(all, kNone.box, &Detection::box) - all.begin();
  all.resize(std::min(found, s.most));
  return all;
}

}  // namespace

std::vector<Detection> SuppressByClass(const Context& context, const Suppression& suppression) {
  if (suppression.most == 0 || suppression.boxes == 0) return {};
  std::optional<std::vector<Detection>> detections = BestFirst(suppression);
  return detections ? std::move(*detections) : ClassByClass(context, suppression);
}

}  // namespace zentf::compute
