"""Run by test_repeatable_answers.py, because op determinism holds for the rest of a process."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import assert_equal, conv, running
from tests.support.graphs import as_graph, random
from tests.support.rewrites import weight


@pytest.fixture(autouse=True, scope="module")
def determinism():
    tf.config.experimental.enable_op_determinism()


def attention(x, w):
    y = x @ w
    return tf.nn.softmax(tf.matmul(y, x, transpose_b=True) / 8) @ y


def transposed(x, w):
    return tf.nn.conv2d_transpose(x, w, [tf.shape(x)[0], 12, 12, 32], 2, "SAME")


def depthwise_average(x, w):
    return tf.reduce_mean(tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"), [1, 2])


def norm(x, w):
    mean, variance = tf.nn.moments(y := x @ w, -1, keepdims=True)
    return (y - mean) * tf.math.rsqrt(variance + 1e-3)


# The layer, its step, and the shapes of an example and of the weights.
LAYERS = {
    "one_unit": (tf.matmul, "MatMul", (256,), (256, 1)),
    "three_units": (tf.matmul, "MatMul", (1024,), (1024, 3)),
    "dense": (tf.matmul, "MatMul", (512,), (512, 256)),
    "narrow_softmax": (lambda x, w: tf.nn.softmax(x * w), "Softmax", (64, 5), (5,)),
    "softmax": (lambda x, w: tf.nn.softmax(x * w), "Softmax", (1000,), (1000,)),
    "norm": (norm, "Norm", (8, 64), (64, 64)),
    "attention": (attention, "Attention", (24, 64), (64, 64)),
    "small_images": (
        lambda x, w: conv(tf.nn.relu(conv(x, w)), w),
        "Conv",
        (5, 5, 64),
        (3, 3, 64, 64),
    ),
    "large_images": (conv, "Conv", (16, 16, 32), (3, 3, 32, 32)),
    "grouped": (conv, "Conv", (6, 6, 64), (3, 3, 16, 64)),
    "transposed": (transposed, "ConvTranspose", (6, 6, 32), (3, 3, 32, 32)),
    "depthwise_average": (depthwise_average, "Conv", (28, 28, 32), (3, 3, 32, 1)),
}


def build(case):
    """Return a graph for batches of any size, its step, an example's shape and its weights."""
    if case == "lstm":
        keras.utils.set_random_seed(0)
        layer, step, example = keras.layers.LSTM(64), "Loop", (6, 32)
        layer.build((None, *example))
        w = layer.weights[0]
    else:
        function, step, example, shape = LAYERS[case]
        w = weight(*shape)

        def layer(x):
            return function(x, w)

    return as_graph(layer, random(1, *example), shapes="batch"), step, example, w


each_layer = pytest.mark.parametrize("case", [*LAYERS, "lstm"])


@each_layer
@pytest.mark.parametrize("batch", [1, 4, 18])
def test_concurrent_callers_get_the_bits_of_a_lone_one(case, batch):
    graph, step, example, _ = build(case)
    x = tf.constant(random(batch, *example))
    with running(step):
        alone = graph(x)
    with ThreadPoolExecutor(4) as callers:
        for result in list(callers.map(graph, [x] * 48)):
            assert_equal(result, alone)


@each_layer
def test_the_first_call_after_updates_has_the_bits_of_later_ones(case):
    graph, step, example, w = build(case)
    x = tf.constant(random(2, *example))
    with running(step):
        for _ in range(3):
            w.assign(w * 1.01)
            first = graph(x)
        for _ in range(8):
            assert_equal(graph(x), first)


# In these, stock too rounds the rows that are left over from its tiles in another way.
TILED = {"three_units", "dense", "small_images", "lstm"}
BATCHES = [
    (case, batch)
    for case in [*LAYERS, "lstm"]
    for batch in ((24, 72) if case in TILED else (7, 24, 67))
]


@pytest.mark.parametrize(("case", "batch"), BATCHES)
def test_equal_examples_have_equal_bits_at_each_place(case, batch):
    graph, step, example, _ = build(case)
    with running(step):
        y = graph(np.repeat(random(1, *example), batch, 0))
    assert_equal(y, np.repeat(y[:1], batch, 0))


@pytest.mark.parametrize("width", [2, 3, 5, 10])
def test_equal_narrow_rows_have_equal_softmaxes(width):
    x = np.repeat(random(1, width), 40, 0)
    with running("Softmax"):
        y = as_graph(tf.nn.softmax, x, shapes="batch")(x)
    assert_equal(y, np.repeat(y[:1], 40, 0))
