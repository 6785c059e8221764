"""Which products in integers this CPU has."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.support.graphs import random
from zentf import _library

needs_codes = pytest.mark.skipif(
    _library.text("isa") == "portable", reason="the portable kernels leave given ranges to floats"
)


@functools.cache
def gains_from(activations):
    """Whether a large convolution is faster with them here, and so uses them."""
    w, x = tf.Variable(random(1, 1, 256, 256)), random(1, 8, 8, 256)
    results = (
        zentf.compile(lambda x: tf.nn.conv2d(x, w, 1, "SAME"), activations=each)(x)
        for each in ("float32", activations)
    )
    return not np.array_equal(*results)


def needs_faster_bytes(test):
    """Elsewhere a calibration has no effect."""

    @functools.wraps(test)
    def skipping(*args, **kwargs):
        if not gains_from("int8"):
            pytest.skip("this CPU multiplies floats as fast as bytes")
        test(*args, **kwargs)

    return skipping


def relative_error(actual, expected):
    return np.abs(actual - np.asarray(expected)).max() / np.abs(expected).max()
