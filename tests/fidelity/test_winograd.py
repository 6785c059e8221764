"""An output of a convolution depends on its own window alone, and so does its error.

Winograd's error follows the largest value in a whole tile. These layers are of sizes that it suits.
"""

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import assert_equal, conv, result_of, variable
from tests.support import assert_close
from tests.support.graphs import random
from tests.support.rewrites import ids


@pytest.fixture(params=[(1, 32, 32, 32), (3, 13, 15, 96)], ids=["wide", "deep"])
def shape(request):
    return request.param


def taps_for(shape):
    return 3, 3, shape[3], shape[3]


def exact_conv(x, w):
    return conv(np.float64(x), np.float64(w)).numpy()


def convolve(x, w, after=lambda y: y):
    return result_of(lambda x, w: after(conv(x, w)), np.float32(x), variable(w), on="Conv")


def assert_each_window_is_right(x, w):
    """The error may be a small part of the magnitudes that the window itself adds up."""
    x, w = np.float32(x), np.float32(w)
    y, exact = convolve(x, w), exact_conv(x, w)
    finite = np.isfinite(exact)
    assert_equal(y[~finite], exact[~finite])
    error, allowed = np.abs(y[finite] - exact[finite]), 1e-4 * exact_conv(abs(x), abs(w))[finite]
    assert (error <= allowed).all(), f"{(~(error <= allowed)).sum()} errors, up to {error.max()}"


def with_hole(x, channels=slice(None)):
    x[-1, 3:10, 5:12, channels] = 0
    return x


def test_small_integers_are_exact(shape):
    x, w = ids(*shape, below=4), ids(*taps_for(shape), below=5) - 2
    assert_equal(convolve(x, w), exact_conv(x, w))


@pytest.mark.parametrize(
    "taps",
    [np.outer([1, 2, 1], [1, 0, -1]), np.outer([1, 2, 1], [1, 2, 1]) / 16, np.pad([[1]], 1)],
    ids=["sobel", "binomial", "identity"],
)
def test_classic_filters_are_exact_on_bytes(shape, taps):
    x, w = ids(*shape, below=256), taps[..., None, None] * np.eye(shape[3])
    assert_equal(convolve(x, w), exact_conv(x, w))


def test_a_constant_filter_of_integers_is_exact(shape):
    x, w = np.float32(ids(*shape, below=4)), np.float32(ids(*taps_for(shape), below=5) - 2)
    assert_equal(result_of(lambda x: conv(x, w), x, on="Conv"), exact_conv(x, w))


def test_a_filter_that_becomes_integers_is_exact(shape):
    x, w = np.float32(ids(*shape, below=4)), variable(random(*taps_for(shape)))
    graph = tf.function(lambda x: conv(x, w), autograph=False)
    graph(x)
    w.assign(tf.round(w))
    assert_equal(graph(x), exact_conv(x, w.numpy()))


@pytest.mark.parametrize(
    "after",
    [lambda y: tf.equal(y, 0), lambda y: tf.math.divide_no_nan(tf.ones_like(y), y), tf.sqrt],
    ids=["compared", "ratio", "root"],
)
@pytest.mark.parametrize("image", ["mask", "squares"])
def test_a_box_filter_is_zero_in_a_hole(shape, image, after):
    x = with_hole(np.ones(shape) if image == "mask" else random(*shape) ** 2)
    ones = np.ones(taps_for(shape))
    assert_close(convolve(x, ones, after), after(exact_conv(x, ones)))


def test_any_filter_is_zero_in_a_hole(shape):
    assert_each_window_is_right(with_hole(random(*shape)), random(*taps_for(shape)))


def test_a_hole_in_the_only_channels_that_an_output_reads(shape):
    w = random(*taps_for(shape))
    w[:, :, 8:, :4] = 0
    assert_each_window_is_right(with_hole(random(*shape), slice(8)), w)


def test_a_hole_that_the_layer_before_makes(shape):
    x, w = random(*shape), np.abs(random(*taps_for(shape)))
    x[-1, 3:10, 5:12] = -1
    y = result_of(lambda x, w: conv(tf.nn.relu(x), w), x, variable(w), on="Conv")
    assert_equal(y[-1, 4:9, 6:11], 0)


@pytest.mark.parametrize(
    "zeros", [np.s_[2], np.s_[:, 0], np.s_[::2, ::2]], ids=["row", "column", "corners"]
)
@pytest.mark.parametrize("value", [0, 1e8])
def test_zero_taps_hide_what_lies_under_them(shape, zeros, value):
    """As in a causal convolution. No window is all holes, but what its taps read may be."""
    x, w = random(*shape), random(*taps_for(shape))
    w[zeros] = 0
    x[:, 4:6] = x[:, :, 8:10] = value
    assert_each_window_is_right(x, w)


@pytest.mark.parametrize("value", [1e5, 1e8, -1e30, np.inf, np.nan])
@pytest.mark.parametrize(
    "place", [np.s_[-1, 9, 9, 5], np.s_[0, -1, -1], np.s_[:, :, :2]], ids=["one", "corner", "edge"]
)
def test_an_outlier_stays_in_its_windows(shape, place, value):
    x = random(*shape)
    x[place] = value
    assert_each_window_is_right(x, random(*taps_for(shape)) / 17)


def test_a_faint_patch_keeps_its_digits(shape):
    x = random(*shape)
    x[-1, 3:10, 5:12] *= 1e-7
    assert_each_window_is_right(x, random(*taps_for(shape)))


def test_a_large_channel_does_not_hide_an_outlier_in_another(shape):
    x, w = random(*shape), random(*taps_for(shape))
    x[..., 0] = 1e8
    x[-1, 9, 9, 1] = 1e8
    w[:, :, 0] = 0
    assert_each_window_is_right(x, w)
