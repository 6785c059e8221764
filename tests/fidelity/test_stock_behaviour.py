"""A node that we take does what stock's does, in its corners and in its errors."""

import platform

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import (
    assert_equal,
    conv,
    repeat,
    result_of,
    run_cases,
    running,
    variable,
)
from tests.support import assert_close, kernel_calls
from tests.support.graphs import as_graph, random, run_stock
from tests.support.rewrites import observe, weight

needs_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="only TensorFlow's x86 builds have these modes"
)


@needs_x86
def test_with_onednn():
    run_cases("onednn_cases.py", TF_ENABLE_ONEDNN_OPTS="1")


@needs_x86
def test_eager_ops():
    run_cases("eager_cases.py", TF_ENABLE_ZENDNN_OPTS="1", TF_ENABLE_ONEDNN_OPTS="0")


@pytest.mark.parametrize("width", [8, 10], ids=["narrower_than_the_channels", "as_wide"])
def test_a_bias_along_the_width_after_a_channels_first_convolution(width):
    layer = keras.layers.Conv2D(
        8, 3, groups=2, data_format="channels_first", use_bias=False, kernel_initializer="ones"
    )
    x, bias = tf.ones((1, 4, width, width)), variable(range(width - 2))
    layer.build(x.shape)
    y = as_graph(lambda x: tf.nn.bias_add(layer(x), bias), x)(x)
    assert_equal(y, np.full((1, 8, width - 2, width - 2), 18) + bias.numpy())


@pytest.mark.parametrize("fed", [True, False], ids=["fed", "constant"])
@pytest.mark.parametrize("bounds", [(0, np.nan), (np.nan, 1), (np.nan, np.nan), (1, 0)], ids=str)
def test_clipping_to_odd_bounds(bounds, fed):
    w, bounds = variable(np.eye(16)), np.float32(bounds)

    def model(x, *given):
        low, high = given if fed else bounds
        return tf.raw_ops.ClipByValue(t=x @ w, clip_value_min=low, clip_value_max=high)

    x = np.repeat(np.float32([[-2], [0.5], [2], [np.nan]]), 16, 1)
    expected = run_stock(model, x, *bounds, shapes="rank")
    assert_equal(result_of(model, x, *bounds, on="MatMul"), expected)


@pytest.mark.parametrize("shapes", ["static", "rank"])
@pytest.mark.parametrize(
    ("layer", "x", "w", "expected"),
    [
        (conv, (1, 5, 5, 4), (3, 3, 4, 0), (1, 5, 5, 0)),
        (lambda x, w: tf.nn.conv2d(x, w, 2, "VALID"), (1, 5, 5, 4), (1, 1, 4, 0), (1, 3, 3, 0)),
        (conv, (0, 5, 5, 4), (3, 3, 4, 2), (0, 5, 5, 2)),
        (
            lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"),
            (1, 5, 5, 4),
            (3, 3, 4, 0),
            (1, 5, 5, 0),
        ),
        (tf.matmul, (3, 4), (4, 0), (3, 0)),
    ],
    ids=["conv", "strided", "no_images", "depthwise", "dense"],
)
def test_a_layer_with_no_outputs(layer, x, w, expected, shapes):
    outcome = observe(layer, random(*x), variable(np.zeros(w)), shapes=shapes)
    assert outcome.outputs.shape == expected


# What the loop repeats unchanged, with operands that fit and operands that do not.
INVARIANTS = {
    "product": (tf.matmul, (random(4, 3), random(3, 8)), (random(4, 3), random(5, 8))),
    "sum": (lambda a, b: tf.exp(a + b), (random(4, 8),) * 2, (random(4, 8), random(3, 8))),
    "lookup": (tf.gather, (random(5, 8), [0, 1, 2, 3]), (random(5, 8), [0, 1, 2, 9])),
    "reshape": (
        lambda a, b: tf.reshape(a, [4, 8]) * b,
        (random(8, 4), random(8)),
        (random(7, 4), random(8)),
    ),
    "division": (lambda a, b: tf.cast(a // b, tf.float32), (4, 2), (4, 0)),
}


@pytest.mark.parametrize("case", INVARIANTS)
def test_a_loop_of_no_iterations_raises_nothing(case):
    invariant, good, bad = INVARIANTS[case]

    def model(count, state, a, b):
        return repeat(count, lambda state: tf.tanh(state + invariant(a, b)), state)

    state = random(4, 8)
    graph = as_graph(model, 0, state, *good, shapes="rank")
    with running("Loop"):
        assert_close(graph(2, state, *good), model(2, state, *map(tf.constant, good)))
    assert_equal(graph(0, state, *bad), state)
    with pytest.raises(tf.errors.InvalidArgumentError):
        graph(1, state, *bad)


POOLINGS = {
    "sparse_sum": tf.sparse.segment_sum,
    "sparse_mean": tf.sparse.segment_mean,
    "sum": lambda table, rows, segments: tf.math.segment_sum(tf.gather(table, rows), segments),
}
HUGE = 2**62 - 1
BAD_SEGMENTS = {
    "unsorted": ([1, 0, 2], "segment ids are not increasing"),
    "falling": ([2, 1, 0], "segment ids are not increasing"),
    "beyond_the_last": ([0, 5, 2], "segment ids are not increasing"),
    "negative_first": ([-1, 0, 1], r"Segment id -1 out of range \[0, 2\)"),
    "negative_last": ([0, 1, -2], "segment ids must be >= 0"),
    "all_negative": ([-3, -2, -1], "segment ids must be >= 0"),
    "huge_last": ([0, 1, HUGE], "overflow"),
    "huge_between": ([0, HUGE, 1], "segment ids are not increasing"),
    "too_few": ([0, 1], "same size"),
}


def assert_refused(pooling, rows, segments, message):
    table, good = weight(4, 2), (np.int64([3, 0, 1]), np.int64([0, 0, 2]))
    graph = as_graph(lambda *ids: POOLINGS[pooling](table, *ids), *good, shapes="rank")
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        graph(np.int64(rows), np.int64(segments))
    with running("Embedding"):
        assert_close(graph(*good), POOLINGS[pooling](table, *good))


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("case", BAD_SEGMENTS)
def test_bad_segment_ids(case, pooling):
    assert_refused(pooling, [0, 1, 2], *BAD_SEGMENTS[case])


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("bad", [4, -1, HUGE])
def test_bad_indices(bad, pooling):
    words = f"= {bad} is not in" if pooling == "sum" else f"== {bad} out of range"
    assert_refused(pooling, [0, bad, 1], [0, 0, 1], rf"indices\[1\] {words} \[0, 4\)")


@pytest.mark.parametrize("batches", [(1, 3), (3, 1)], ids=str)
def test_einsum_does_not_broadcast_a_named_axis(batches):
    a, b = random(batches[0], 4, 5), random(batches[1], 5, 6)
    graph = as_graph(lambda a, b: tf.einsum("bij,bjk->bik", a, b), a, b, shapes="batch")
    with kernel_calls() as calls:
        assert_close(graph(a[:1], b[:1]), a[:1] @ b[:1])
    assert calls["_ZentfMatMul"] == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="Expected dimension"):
        graph(a, b)
