"""activations="int8" and "int16", with ranges that each call finds."""

import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.support.graphs import random
from tests.support.integers import gains_from, relative_error
from tests.support.rewrites import weight

ERRORS = {"int8": (1e-3, 3e-2), "int16": (1e-5, 1e-3)}  # The least and the most.
each_format = pytest.mark.parametrize("activations", ERRORS)

LAYERS = {  # The filter, the stride and the dilation.
    "pointwise": ((1, 1, 128, 160), 1, 1),
    "strided pointwise": ((1, 1, 128, 160), 2, 1),
    "strided": ((3, 3, 33, 160), 2, 1),
    "dilated": ((3, 3, 32, 160), 1, 2),
}


def convolution(name):
    shape, stride, dilation = LAYERS[name]
    w, x = weight(*shape), random(3, 10, 10, shape[2])
    return w, x, lambda x: tf.nn.relu(tf.nn.conv2d(x, w, stride, "SAME", dilations=dilation) + 0.1)


@each_format
@pytest.mark.parametrize("name", LAYERS)
def test_convolutions_are_in_integers_and_follow_updates(activations, name):
    w, x, layer = convolution(name)
    compiled, (least, most) = zentf.compile(layer, activations=activations), ERRORS[activations]
    for _ in range(2):
        error = relative_error(compiled(x), layer(x))
        assert least < error < most if gains_from(activations) else error < 1e-5
        w.assign(-3 * w)


@each_format
@pytest.mark.parametrize("name", ["pointwise", "strided"])
def test_examples_do_not_affect_each_other(activations, name):
    _, x, layer = convolution(name)
    compiled = zentf.compile(layer, activations=activations)
    x[1] *= 1e4
    x[2, 3, 3, 3] = np.nan
    together = compiled(x)
    np.testing.assert_allclose(together[:1], compiled(x[:1]), atol=1e-5)
    np.testing.assert_array_equal(np.isnan(together), np.isnan(layer(x)))


@each_format
def test_a_block_with_a_depthwise_convolution_and_a_residual(activations):
    expand, filters, project = weight(1, 1, 96, 192), weight(3, 3, 192, 1), weight(1, 1, 192, 96)

    def block(x):
        x = tf.nn.conv2d(x, project[:, :, :96], 1, "SAME")
        y = tf.nn.silu(tf.nn.conv2d(x, expand, 1, "SAME"))
        y = tf.nn.relu6(tf.nn.depthwise_conv2d(y, filters * 10, [1, 1, 1, 1], "SAME"))
        return tf.nn.conv2d(y, project, 1, "SAME") + x

    x = random(1, 28, 28, 96)
    x[0, 5, 5, 5] = np.nan
    actual, expected = zentf.compile(block, activations=activations)(x), block(x).numpy()
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    assert relative_error(np.nan_to_num(actual), np.nan_to_num(expected)) < ERRORS[activations][1]


@each_format
@pytest.mark.parametrize(
    ("image", "shape"),
    [
        ((1, 20, 20, 3), (3, 3, 3, 64)),
        ((4, 1, 1, 256), (1, 1, 256, 256)),
        ((1, 9, 9, 16), (1, 1, 16, 4)),
    ],
    ids=["stem", "gate", "narrow"],
)
def test_a_layer_that_would_gain_nothing_stays_exact(activations, image, shape):
    w, x = weight(*shape), random(*image)
    compiled = zentf.compile(lambda x: tf.nn.conv2d(x, w, 1, "SAME"), activations=activations)
    assert relative_error(compiled(x), tf.nn.conv2d(x, w, 1, "SAME")) < 1e-5


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("transposed", [False, True])
def test_dense_layers_in_int16(rows, transposed):
    w, gate, x = weight(900, 900), weight(900, 900, seed=2), random(rows, 900)

    def layers(x):
        return tf.nn.silu(x @ gate) * tf.matmul(x, w, transpose_b=transposed) + x

    error = relative_error(zentf.compile(layers, activations="int16")(x), layers(x))
    assert 1e-5 < error < 1e-3 if gains_from("int16") else error < 1e-5


def test_int16_gives_what_floats_give_on_badly_scaled_features():
    sizes = np.float32(10.0 ** np.linspace(-6, 6, 300))
    w, x = tf.Variable(random(300, 300) / sizes[:, None]), random(8, 300) * sizes
    x[1, 7], x[2, 9], x[3] = np.inf, np.nan, 0
    actual, expected = zentf.compile(lambda x: x @ w, activations="int16")(x), (x @ w).numpy()
    np.testing.assert_array_equal(actual[1:4], expected[1:4])
    assert relative_error(actual[4:], expected[4:]) < 1e-3


def test_int16_in_a_recurrent_loop():
    w, x = weight(300, 300), random(4, 300)

    def loop(x):
        return tf.while_loop(lambda i, _: i < 9, lambda i, y: (i + 1, tf.tanh(y @ w + x)), (0, x))[
            1
        ]

    assert relative_error(zentf.compile(loop, activations="int16")(x), loop(tf.constant(x))) < 2e-3
