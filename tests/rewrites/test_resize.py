"""Resizing picks the pixels that stock does, and stays inside the region."""

import platform

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close
from tests.support.frontends import each_keras
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, check_layer, ids, watch

IMAGE = random(2, 7, 14, 3)
PHOTO = ids(2, 7, 14, 3, below=256, dtype=np.uint8)
SIZES = np.int32([[1, 1], [7, 14], [21, 46], [3, 5], [13, 41]])
OPS = tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("grid", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_every_grid(op, grid):
    def resize(x, size):
        return op(images=x, size=size, **grid)

    for size in SIZES:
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


@pytest.mark.parametrize("op", OPS)
def test_bytes_are_read_as_they_are(op):
    def resize(x):
        return op(images=x, size=[9, 20], half_pixel_centers=True)

    outcome = check(resize, PHOTO, expected=resize(PHOTO), tolerance=0)
    outcome.assert_fused(Resize=1)
    assert outcome.outputs.dtype == resize(PHOTO).dtype


@pytest.mark.parametrize("image", [IMAGE, PHOTO], ids=["floats", "bytes"])
@pytest.mark.parametrize(
    ("op", "grid"),
    [
        (tf.raw_ops.ResizeBicubic, {}),
        (tf.raw_ops.ResizeBicubic, {"align_corners": True}),
        (tf.raw_ops.ResizeBicubic, {"half_pixel_centers": True}),
        (tf.raw_ops.ResizeArea, {}),
        (tf.raw_ops.ResizeArea, {"align_corners": True}),
    ],
)
def test_bicubic_and_area_on_every_grid(op, grid, image):
    def resize(x, size):
        return op(images=x, size=size, **grid)

    graph = as_graph(resize, image, SIZES[0], shapes="rank")
    watch(lambda: graph(image, SIZES[0])).assert_fused(Resample=1)
    for size in SIZES:
        for pixels in (image, image[:, :1], image[:, :, :2]):
            assert_close(graph(pixels, size), resize(pixels, size))


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [
        "lanczos1",
        "lanczos3",
        "lanczos5",
        "gaussian",
        "box",
        "triangle",
        "keyscubic",
        "mitchellcubic",
    ],
)
def test_every_sampling_kernel(kernel, antialias):
    def resample(x, scale, translation):
        return tf.raw_ops.ScaleAndTranslate(
            images=x,
            size=[19, 8],
            scale=scale,
            translation=translation,
            kernel_type=kernel,
            antialias=antialias,
        )

    placements = np.float32([[[1, 1], [0, 0]], [[0.3, 0.5], [0, 0]], [[2.5, 0.01], [-3, 2.25]]])
    graph = as_graph(resample, IMAGE, *placements[0])
    watch(lambda: graph(IMAGE, *placements[0])).assert_fused(Resample=1)
    spoilt = IMAGE.copy()
    spoilt[1, 3, 9] = np.nan
    for placement in placements:
        assert_close(graph(spoilt, *placement), resample(spoilt, *placement), 2e-6)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Elsewhere stock may round by FMA.")
@pytest.mark.parametrize(
    ("method", "antialias"),
    [("bicubic", True), ("bicubic", False), ("bilinear", True), ("area", False)],
)
def test_a_cast_back_to_pixels_gives_those_of_stock(method, antialias):
    def shrink(x):
        resized = tf.image.resize(tf.cast(x, tf.float32), [11, 20], method, antialias=antialias)
        return tf.saturate_cast(resized, tf.uint8)

    photo = np.kron(PHOTO[:, :3, :4], np.ones((1, 11, 15, 1), np.uint8))  # Mostly flat.
    outcome = check(shrink, photo, expected=shrink(photo))
    assert outcome.steps["Resample"] == 1 and not outcome.left


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("image", [IMAGE, PHOTO], ids=["floats", "bytes"])
def test_crops(method, image):
    def crop(x, boxes, images, size):
        return tf.image.crop_and_resize(x, boxes, images, size, method, extrapolation_value=-7)

    # Flipped, empty, whole, and partly or wholly outside.
    boxes = np.float32([[0, 0, 1, 1], [1, 1, 0, 0], [2, 2, 3, 3], *(0.5 + random(40, 4) / 3)])
    images = ids(len(boxes), below=2)
    graph = as_graph(crop, image, boxes, images, SIZES[0], shapes="rank")
    watch(lambda: graph(image, boxes, images, SIZES[0])).assert_fused(Crop=1)
    for size in SIZES:
        assert_close(graph(image, boxes, images, size), crop(image, boxes, images, size), 1e-6)
    assert graph(image, boxes[:0], images[:0], size).shape == (0, *size, 3)
    with pytest.raises(tf.errors.OutOfRangeError, match="box_index"):
        graph(image, boxes, images + 1, size)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not finite"):
        graph(image, boxes + np.float32(np.inf), images, size)


def test_an_image_of_another_type_is_left():
    def resize(x):
        return tf.image.resize(x, [9, 20], "bicubic")

    check(resize, np.float64(IMAGE), expected=resize(np.float64(IMAGE))).assert_untouched()


def test_a_size_of_zero_is_an_error():
    size = np.int32([0, 4])
    graph = as_graph(lambda x, size: OPS[0](images=x, size=size, name="culprit"), IMAGE, size)
    with pytest.raises(tf.errors.InvalidArgumentError, match="culprit"):
        graph(IMAGE, size)
