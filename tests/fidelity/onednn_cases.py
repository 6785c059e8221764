"""Run by test_stock_behaviour.py with oneDNN on, where stock can do more than without it."""

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import result_of, variable
from tests.support import assert_close
from tests.support.graphs import random
from tests.support.rewrites import observe


@pytest.mark.parametrize("shapes", ["static", "rank"])
@pytest.mark.parametrize(("taps", "stride", "groups"), [(1, 1, 2), (3, 1, 2), (3, 2, 2), (3, 2, 4)])
def test_a_grouped_transposed_convolution(taps, stride, groups, shapes):
    x, w = random(1, 4, 4, 8), random(taps, taps, 2, 8)

    def layer(x, w, channels=2 * groups):
        return tf.nn.conv2d_transpose(x, w, [1, 4 * stride, 4 * stride, channels], stride, "SAME")

    pairs = zip(np.split(x, groups, 3), np.split(w, groups, 3), strict=True)
    expected = np.concatenate([layer(*pair, channels=2) for pair in pairs], 3)
    assert_close(observe(layer, x, variable(w), shapes=shapes).outputs, expected)


def test_a_wide_moving_average():
    def layer(x):
        return tf.nn.avg_pool1d(x, 511, 1, "SAME")

    x = random(1, 2000, 16) + 1
    expected = [x[0, max(i - 255, 0) : i + 256].mean(0, np.float64) for i in range(2000)]
    assert_close(result_of(layer, x, on="Pool", shapes="batch")[0], expected, 2e-5)
