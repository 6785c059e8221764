"""What follows a detector's network gives stock's boxes, in stock's order."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, ids, watch, weight


def boxes_of(*shape, seed=0):
    """They overlap often. Some have their corners swapped, and some no area."""
    centres = 0.5 + random(*shape, 2, seed=seed) / 5
    sides = np.round(2 + random(*shape, 2, seed=seed + 1)) / 16
    return np.float32(np.concatenate([centres - sides, centres + sides], -1))


def scores_of(*shape, levels):
    """With few levels there are many ties."""
    return np.float32(ids(*shape, below=levels, dtype=np.int64) / levels)


def compare(function, cases, step):
    graph = as_graph(function, *cases[0], shapes="rank")
    watch(lambda: graph(*cases[0])).assert_fused(**{step: 1})
    for case in cases:
        assert_close(list(graph(*case)), list(function(*case)), 1e-6)
    return graph


RAW = tf.raw_ops
VERSIONS = {
    1: lambda iou, score, **given: [RAW.NonMaxSuppression(**given, iou_threshold=0.3)],
    2: lambda iou, score, **given: [RAW.NonMaxSuppressionV2(**given, iou_threshold=iou)],
    3: lambda iou, score, **given: [
        RAW.NonMaxSuppressionV3(**given, iou_threshold=iou, score_threshold=score)
    ],
    4: lambda iou, score, **given: RAW.NonMaxSuppressionV4(
        **given, iou_threshold=iou, score_threshold=score, pad_to_max_output_size=True
    ),
    5: lambda iou, score, **given: RAW.NonMaxSuppressionV5(
        **given, iou_threshold=iou, score_threshold=score, soft_nms_sigma=0.4
    ),
}


@pytest.mark.parametrize("version", VERSIONS)
def test_plain_suppression(version):
    def suppress(boxes, scores, most, iou, score):
        return VERSIONS[version](iou, score, boxes=boxes, scores=scores, max_output_size=most)

    cases = [
        (boxes_of(count), scores_of(count, levels=levels), np.int32(most), *np.float32(limits))
        for count in (300, 0, 1, 9)
        for levels in (4, 1 << 24)
        for most, limits in ((50, (0.3, 0.25)), (400, (0, -np.inf)), (400, (1, 0)), (0, (0.5, 0)))
    ]
    spoilt = boxes_of(40), scores_of(40, levels=9)
    spoilt[0][[3, 8, 11], [0, 3, 2]], spoilt[1][5] = (np.nan, np.nan, np.inf), np.nan
    cases.append((*spoilt, np.int32(40), np.float32(0.5), np.float32(-1)))
    graph = compare(suppress, cases, "Suppress")
    boxes, scores, most, iou, score = cases[0]
    for bad in [(boxes[:, :3], scores, most), (boxes, scores[1:], most), (boxes, scores, -most)]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            graph(*bad, iou, score)


@pytest.mark.parametrize("options", [{}, {"pad_per_class": True, "clip_boxes": False}])
def test_combined_suppression(options):
    def suppress(*arguments):
        return tf.image.combined_non_max_suppression(*arguments, **options)

    cases = [
        (
            boxes_of(3, count, own),
            scores_of(3, count, 7, levels=levels),
            *np.int32(most),
            *np.float32(limits),
        )
        for count, own in ((2000, 1), (60, 7), (1, 1), (0, 1))
        for levels in (5, 3000, 1 << 24)
        for most in ((100, 20), (2, 100), (40, 40))
        for limits in ((0.5, -np.inf), (0.01, 0.4))
    ]
    graph = compare(suppress, cases, "SuppressByClass")
    boxes, scores, each, total, iou, score = cases[0]
    for bad in [
        (boxes[1:], scores, each, total, iou),
        (boxes, scores[:, 1:], each, total, iou),
        (boxes, scores, 0 * each, total, iou),
        (boxes, scores, each, total, 3 * iou),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            graph(*bad, score)


def test_combined_suppression_keeps_boxes_whose_scores_are_below_minus_one():
    """Stock fills its empty places with -1, and then prefers them to such boxes."""

    def suppress(boxes, scores):
        return tuple(tf.image.combined_non_max_suppression(boxes, scores, 2, 2))

    boxes, scores = np.float32([[[[0, 0, 1, 1]]] * 2]), np.float32([[[-3], [-3]]])
    expected = [[[0, 0, 1, 1], [0, 0, 0, 0]]], [[-3, 0]], [[0, 0]], [1]
    check(suppress, boxes, scores, expected=expected).assert_fused(SuppressByClass=1)


@pytest.mark.parametrize("shape", [(5, 0), (5, 1), (2, 3, 2), (3,), (0, 2)])
@pytest.mark.parametrize("in_variable", [False, True])
def test_gather_nd(shape, in_variable):
    def gather(table, indices):
        return tf.tanh(tf.gather_nd(table, indices)) * 2

    table = tf.Variable(random(4, 4, 5)) if in_variable else random(4, 4, 5)
    outcome = check(gather, table, ids(*shape, below=4, dtype=np.int64))
    assert outcome.runs["GatherNd"] == 1


def test_gather_nd_names_the_index_that_is_out_of_range():
    table, indices = random(4, 5), np.int32([[0, 0], [3, 5]])
    graph = as_graph(lambda *xs: tf.tanh(tf.gather_nd(*xs)) * 2, table, indices)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[1\] = \[3, ?5\]"):
        graph(table, indices)


def test_a_two_stage_detector_is_one_region():
    anchors = boxes_of(36)

    def detect(image, filter, head):
        features = tf.nn.conv2d(tf.image.resize(image, (6, 6), "area"), filter, 1, "SAME")
        rows = tf.reshape(features, (36, 5))
        boxes = anchors + rows[:, :4] / 20
        best = tf.image.non_max_suppression(boxes, rows[:, 4], 10)
        proposals = tf.gather_nd(boxes, best[:, None])
        crops = tf.image.crop_and_resize(features, proposals, tf.zeros_like(best), (4, 4))
        return proposals, tf.reduce_mean(tf.nn.max_pool2d(crops, 2, 2, "VALID"), (1, 2)) @ head

    arguments = random(1, 20, 20, 3), weight(3, 3, 3, 5), weight(5, 7)
    outcome = check(detect, *arguments, expected=detect(*arguments))
    assert (outcome.regions, outcome.left, outcome.others) == (1, {}, {})
