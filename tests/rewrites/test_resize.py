"""Resizing picks the pixels that stock does, and stays inside the region."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.frontends import each_keras
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, check_layer

IMAGE = random(2, 7, 14, 3)
OPS = tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("grid", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_every_grid(op, grid):
    def resize(x, size):
        return op(images=x, size=size, **grid)

    for size in np.int32([[1, 1], [7, 14], [21, 46], [3, 5], [13, 41]]):
        check(resize, IMAGE, size, expected=resize(IMAGE, size)).assert_fused(Resize=1)


@pytest.mark.parametrize("op", OPS)
def test_bfloat16_gives_the_type_that_stock_does(op):
    def resize(x):
        return op(images=tf.cast(x, tf.bfloat16), size=[9, 20])

    expected = resize(IMAGE).numpy()
    outcome = check(resize, IMAGE, expected=expected, tolerance=2**-8)
    assert (outcome.outputs.dtype, outcome.steps["Resize"]) == (expected.dtype, 1)


@each_keras
def test_a_decoder_is_one_region(keras):
    layers = keras.layers
    side = None if keras.__name__ == "tf_keras" else 6  # Keras 3.15 cannot trace an open one.
    inputs = keras.Input((side, side, 3))
    skip = layers.Conv2D(4, 3, 1, "same", activation="relu")(inputs)
    x = layers.UpSampling2D(interpolation="bilinear")(layers.Conv2D(4, 3, 2, "same")(skip))
    model = keras.Model(inputs, layers.Conv2D(2, 3, activation="relu")(layers.Add()([x, skip])))
    outcome = check_layer(model, random(2, 6, 6, 3), shapes=[[None, side, side, 3]])
    outcome.assert_fused(Conv=3, Resize=1)


def test_flat_areas_stay_exact():
    def resize(x):
        return tf.cast(OPS[0](images=x, size=[97, 97], align_corners=True), tf.int32)

    white = np.full((1, 2, 2, 3), 255, np.float32)
    check(resize, white, expected=np.full((1, 97, 97, 3), 255), tolerance=0).assert_fused(Resize=1)


def test_a_loop_that_never_runs_does_not_resize():
    def loop(x, side):
        def body(i, total):
            return i + 1, total + tf.reduce_sum(tf.image.resize(x, [side, side]))

        return tf.while_loop(lambda i, _: i < side, body, (0, 0.0))[1]

    assert check(loop, IMAGE, np.int32(0), expected=0.0).steps["Loop"] == 1


def test_other_interpolations_are_left():
    def resize(x):
        return tf.image.resize(x, [9, 20], "bicubic")

    check(resize, IMAGE, expected=resize(IMAGE)).assert_untouched()


def test_a_size_of_zero_is_an_error():
    size = np.int32([0, 4])
    graph = as_graph(lambda x, size: OPS[0](images=x, size=size, name="culprit"), IMAGE, size)
    with pytest.raises(tf.errors.InvalidArgumentError, match="culprit"):
        graph(IMAGE, size)
