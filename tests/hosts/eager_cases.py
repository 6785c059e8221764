"""Run by test_eager.py under TF_ENABLE_ZENDNN_OPTS=1, which is read once in a process."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from tests.support import assert_close, kernel_calls
from tests.support.graphs import random

raw = tf.raw_ops
PADS = [[0, 0], [1, 2], [2, 0], [0, 0]]


def eagerly(op, function):
    with kernel_calls() as calls:
        result = function()
    assert calls == {op: 1}
    return result


def windows(image, size, strides, padding, dilations=(1, 1)):
    """[N, rows, columns, C, height, width] in float64, with NaN where the padding is."""
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilations, strict=True)]
    pads = PADS if padding == "EXPLICIT" else [[0, 0] for _ in range(4)]
    for axis, span, stride in zip((1, 2), spans, strides, strict=True):
        if padding == "SAME":
            total = max(span - (image.shape[axis] - 1) % stride - 1, 0)
            pads[axis] = [total // 2, total - total // 2]
    padded = np.pad(image.astype(np.float64), pads, constant_values=np.nan)
    view = sliding_window_view(padded, spans, axis=(1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def in_format(data_format, op, image, padding, **spatial):
    """Call a windowed op in that format, with and for NHWC tensors."""
    order = [0, 3, 1, 2] if data_format == "NCHW" else [0, 1, 2, 3]
    options = {name: np.take([1, *pair, 1], order).tolist() for name, pair in spatial.items()}
    if padding == "EXPLICIT":
        options["explicit_paddings"] = np.take(PADS, order, axis=0).ravel().tolist()
    result = op(image.transpose(order), padding=padding, data_format=data_format, **options)
    return result.numpy().transpose(np.argsort(order))


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 2, 1), (7, 33, 18), (70, 300, 90), (0, 3, 2), (2, 0, 3)]
)
@pytest.mark.parametrize("ta", [False, True])
@pytest.mark.parametrize("tb", [False, True])
def test_matmul(m, k, n, ta, tb):
    a, b = random(m, k), random(k, n, seed=1)
    product = eagerly("_ZentfMatMul", lambda: tf.matmul(a.T if ta else a, b.T if tb else b, ta, tb))
    assert_close(product, a.astype(np.float64) @ b)


@pytest.mark.parametrize("shape", [(5,), (3, 37), (2, 3, 4), (0, 3), (3, 0)])
def test_softmax(shape):
    powers = np.exp(random(*shape).astype(np.float64))
    result = eagerly("_ZentfSoftmax", lambda: raw.Softmax(logits=random(*shape)))
    assert_close(result, powers / powers.sum(-1, keepdims=True))


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("padding", ["SAME", "VALID", "EXPLICIT"])
@pytest.mark.parametrize(
    ("batch", "groups", "strides", "dilations"),
    [
        (2, 1, (1, 1), (1, 1)),
        (1, 2, (2, 1), (1, 1)),
        (1, 6, (1, 2), (2, 3)),
        (0, 1, (2, 2), (1, 1)),
    ],
)
def test_conv(data_format, padding, batch, groups, strides, dilations):
    image, kernel = random(batch, 9, 10, 6), random(3, 2, 6 // groups, 12)

    def conv(x, **options):
        return eagerly("_ZentfConv", lambda: raw.Conv2D(input=x, filter=kernel, **options))

    patches = np.nan_to_num(windows(image, (3, 2), strides, padding, dilations))
    pairs = zip(np.split(patches, groups, 3), np.split(kernel, groups, 3), strict=True)
    expected = np.concatenate([np.einsum("nyxchw,hwcf->nyxf", *pair) for pair in pairs], 3)
    actual = in_format(data_format, conv, image, padding, strides=strides, dilations=dilations)
    assert_close(actual, expected)


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("batch", [2, 0])
@pytest.mark.parametrize(
    ("average", "padding"),
    [(False, "SAME"), (False, "VALID"), (False, "EXPLICIT"), (True, "SAME"), (True, "VALID")],
)
def test_pool(data_format, batch, average, padding):
    def pool(x, **options):
        op, name = (raw.AvgPool, "value") if average else (raw.MaxPool, "input")
        return eagerly("_ZentfPool", lambda: op(**{name: x}, **options))

    image = random(batch, 9, 10, 5) - 9
    expected = (np.nanmean if average else np.nanmax)(
        windows(image, (3, 4), (2, 1), padding), (4, 5)
    )
    assert_close(
        in_format(data_format, pool, image, padding, ksize=(3, 4), strides=(2, 1)), expected
    )


def test_conv_on_one_pixel_is_a_product():
    image, kernel = random(3, 1, 1, 20), random(1, 1, 20, 9)
    result = eagerly("_ZentfMatMul", lambda: tf.nn.conv2d(image, kernel, 2, "SAME"))
    assert_close(result, image.astype(np.float64) @ kernel)
    assert eagerly("_ZentfConv", lambda: tf.nn.conv2d(image, kernel, 1, PADS)).shape == (3, 4, 3, 9)


def test_max_pool_across_channels():
    image, window = random(2, 3, 4, 6), [1, 1, 1, 3]
    pooled = eagerly("_ZentfReduce", lambda: tf.nn.max_pool2d(image, window, window, "VALID"))
    assert_close(pooled, image.reshape(2, 3, 4, 2, 3).max(-1))


def test_a_window_just_larger_than_the_image_gives_nothing():
    image = random(1, 2, 5, 3)
    assert tf.nn.conv2d(image, random(3, 3, 3, 4), 1, "VALID").shape == (1, 0, 3, 4)
    assert tf.nn.max_pool2d(image, 3, 1, "VALID").shape == (1, 0, 3, 3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tf.matmul(random(2, 3), random(2, 3)),
        lambda: raw.MatMul(a=random(1, 2, 2), b=random(2, 2)),
        lambda: raw.Softmax(logits=1.0),
        lambda: raw.Conv2D(
            input=random(1, 4, 4, 3), filter=random(1, 1, 2, 2), strides=[1] * 4, padding="SAME"
        ),
        lambda: raw.Conv2D(
            input=random(4, 4, 3),
            filter=random(1, 1, 3, 2),
            strides=[1] * 4,
            padding="SAME",
            data_format="NCHW",
        ),
        lambda: raw.MaxPool(
            input=random(2, 4, 4, 3), ksize=[1] * 4, strides=[1, 0, 1, 1], padding="SAME"
        ),
        lambda: raw.MaxPool(
            input=random(2, 4, 4, 3),
            ksize=[1, 2, 2, 1],
            strides=[1] * 4,
            padding="EXPLICIT",
            explicit_paddings=[0, 0, 2, 0, 0, 0, 0, 0],
        ),
    ],
)
def test_bad_input(call):
    with pytest.raises(tf.errors.InvalidArgumentError):
        call()


@pytest.mark.parametrize("size", [[2, 2, 2, 1], [1, 2, 2, 2]])
def test_what_stock_has_not_implemented(size):
    with pytest.raises(tf.errors.UnimplementedError):
        raw.AvgPool(value=random(2, 4, 4, 4), ksize=size, strides=[1] * 4, padding="SAME")


def test_other_types_stay_stock():
    with kernel_calls() as calls:
        assert tf.matmul(np.ones((1, 2)), np.ones((2, 1))).numpy().tolist() == [[2]]
    assert not calls


def test_a_model_its_gradients_and_its_updates():
    layers = keras.layers
    images = random(4, 10, 10, 3)
    model = keras.Sequential(
        [
            layers.Conv2D(8, 3),
            layers.MaxPool2D(),
            layers.AvgPool2D(2),
            layers.Flatten(),
            layers.Dense(5, "softmax"),
        ]
    )

    def loss_and_gradients():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(images) ** 2)
        return loss, tape.gradient(loss, model.trainable_variables)

    for _ in range(2):
        with kernel_calls() as calls:
            loss, gradients = loss_and_gradients()
        assert {"_ZentfConv", "_ZentfPool", "_ZentfMatMul", "_ZentfSoftmax"} <= set(calls)
        # XLA shares no kernel with us.
        assert_close((loss, gradients), tf.function(loss_and_gradients, jit_compile=True)(), 1e-4)
        for variable, gradient in zip(model.trainable_variables, gradients, strict=True):
            variable.assign_sub(0.1 * gradient)
    assert_close(model.predict(images, verbose=0), model(images))


def test_onednn_keeps_the_ops_that_it_claims():
    x, w = random(3, 4), random(4, 5)
    with kernel_calls() as calls:
        product = tf.matmul(x, w)
    assert not calls
    assert_close(product, x.astype(np.float64) @ w)
    eagerly("_ZentfSoftmax", lambda: raw.Softmax(logits=product))
