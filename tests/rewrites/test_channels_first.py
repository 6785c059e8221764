"""Channels-first models fuse as the others do. Stock's own kernels for them need oneDNN, so each
reference is the channels-last op between transposes."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, in_float64, weight


def first(x):
    return tf.transpose(x, [0, x.shape.rank - 1, *range(1, x.shape.rank - 1)])


def last(x):
    return tf.transpose(x, [0, *range(2, x.shape.rank), 1])


def check_formats(function, x, *weights):
    """`function` takes its format's name, and then `x` in that format. `x` is channels-last."""
    axes = "DHW"[5 - x.ndim :]
    expected = first(in_float64(lambda *args: function(f"N{axes}C", *args), x, *weights))
    return check(
        lambda *args: function(f"NC{axes}", *args),
        first(tf.constant(x)).numpy(),
        *weights,
        expected=expected,
    )


def layouts_in(outcome):
    return outcome.runs["Layout"]


def in_order(form, *sizes, fill=1):
    return [fill, fill, *sizes] if form[1] == "C" else [fill, *sizes, fill]


def pooled(op, padding):
    return lambda form, x: op(x, [3, 2], [2, 1], padding, form)


def transposed(form, x, w):
    sizes = [2, 3, 14, 12] if form == "NCHW" else [2, 14, 12, 3]
    return tf.nn.conv2d_transpose(x, w, sizes, 2, "SAME", form)


def explicit(form, x, w):
    return tf.nn.conv2d(x, w, [2, 1], in_order(form, [1, 0], [2, 3], fill=[0, 0]), form)


OPS = {
    "Conv": (lambda form, x, w: tf.nn.conv2d(x, w, 1, "SAME", form, [2, 1]), (3, 2, 8, 5)),
    "Conv, explicit": (explicit, (3, 2, 8, 5)),
    "Conv, depthwise": (
        lambda form, x, w: tf.nn.depthwise_conv2d(x, w, in_order(form, 2, 2), "VALID", form),
        (3, 2, 8, 2),
    ),
    "ConvTranspose": (transposed, (3, 2, 3, 8)),
    "Pool, max": (pooled(tf.nn.max_pool2d, "SAME"),),
    "Pool, average": (pooled(tf.nn.avg_pool2d, "VALID"),),
}


@pytest.mark.parametrize("name", OPS)
def test_each_op(name):
    function, *shapes = OPS[name]
    outcome = check_formats(function, random(2, 7, 6, 8), *(weight(*each) for each in shapes))
    outcome.assert_fused(**{name.partition(",")[0]: 1})


def test_volumes():
    def model(form, x, w):
        return tf.nn.relu(tf.nn.conv3d(x, w, in_order(form, 1, 2, 1), "SAME", form))

    check_formats(model, random(2, 4, 5, 6, 3), weight(2, 3, 2, 3, 4)).assert_fused(Conv3D=1)


def residual_network(form, x, w, v, bias, gate):
    channels, pixels = (1, [2, 3]) if form == "NCHW" else (3, [1, 2])
    y = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "SAME", form), bias, form))
    z = tf.nn.conv2d(tf.pad(y, in_order(form, [1, 1], [1, 1], fill=[0, 0])), v, 1, "VALID", form)
    z = tf.nn.relu(z * tf.reshape(bias, [8, 1, 1] if form == "NCHW" else [8]) + y)
    z *= tf.sigmoid(tf.nn.conv2d(tf.reduce_mean(z, pixels, True), gate, 1, "SAME", form))
    return tf.nn.max_pool2d(tf.concat([z, y], channels), 2, 2, "VALID", form)


def test_a_network_is_transposed_only_at_its_ends():
    x = random(2, 6, 7, 3)
    weights = weight(3, 3, 3, 8), weight(3, 3, 8, 8), weight(8), weight(1, 1, 8, 8)
    usual = check(lambda *args: residual_network("NHWC", *args), x, *weights)
    outcome = check_formats(residual_network, x, *weights)
    outcome.assert_fused(**usual.steps)
    assert layouts_in(outcome) <= layouts_in(usual) + 4  # And the view of the scale, once.


def test_batch_norm_joins_its_convolution():
    x, w, (scale, offset, mean) = random(2, 3, 5, 6), weight(1, 1, 3, 4), random(3, 4)

    def model(x):
        y = tf.nn.conv2d(x, w, 1, "SAME", "NCHW")
        statistics = scale, offset, mean, mean * mean, 0.5, "NCHW", False
        return tf.compat.v1.nn.fused_batch_norm(y, *statistics)[0]

    y = np.einsum("nchw,cf->nhwf", x, w.numpy()[0, 0].astype(float))
    expected = first(tf.constant((y - mean) / np.sqrt(mean * mean + 0.5) * scale + offset))
    check(model, x, expected=expected).assert_fused(Conv=1)


def test_transposes_that_users_wrote_cancel_but_not_around_a_softmax_of_rows():
    def model(between):
        return lambda x, w: tf.nn.conv2d(
            last(between(first(tf.nn.conv2d(x, w, 1, "SAME")))), w, 1, "SAME"
        )

    args = random(2, 5, 6, 4), weight(3, 3, 4, 4)
    cancelled = check(model(tf.nn.relu), *args)
    cancelled.assert_fused(Conv=2)
    assert layouts_in(cancelled) == 0
    assert layouts_in(check(model(tf.nn.softmax), *args)) >= 2


def test_the_wrong_number_of_channels_is_an_error():
    w, x = weight(1, 1, 4, 4), random(1, 3, 5, 4)
    graph = as_graph(lambda x: tf.nn.conv2d(x, w, 1, "SAME", "NCHW"), x, shapes="rank")
    with pytest.raises(tf.errors.InvalidArgumentError, match="depth"):
        graph(x)
