"""The bounds let float32 through, and little else."""

import numpy as np
import pytest
import tensorflow as tf

from tests.differential.rounding import Reference
from tests.differential.verdicts import MANY_RUNS
from tests.support.graphs import random


def conv(x):
    return tf.nn.conv2d(x, tf.cast(random(3, 3, 32, 32) / 17, x.dtype), 1, "SAME")


def image_with(value):
    image = random(1, 12, 12, 32)
    image[:, :3, :3] = value
    return image


CASES = {
    "a softmax beside a large value": (
        np.float32([[1e8, 0, 0], [1, 2, 3]]),
        tf.nn.softmax,
        lambda x: tf.nn.softmax(x) * 1.00002,
    ),
    "regrouped arithmetic": (
        random(50) + np.float32(1e4),
        lambda x: (x - 1e4) * 1.1,
        lambda x: x * 1.1 - 1.1e4,
    ),
    "a window of zeros": (image_with(0), conv, lambda x: conv(x) + 1e-9),
    "a window beside a fill value": (image_with(1e8), conv, lambda x: conv(x) + 1e-3),
}


@pytest.mark.parametrize(("x", "right", "wrong"), CASES.values(), ids=CASES)
def test_only_the_right_result_is_allowed(x, right, wrong):
    reference = Reference(lambda: [right(tf.constant(x, tf.float64))])
    assert reference.allows([right(tf.constant(x)).numpy()], MANY_RUNS)
    assert not reference.allows([wrong(tf.constant(x)).numpy()], MANY_RUNS)


def test_a_comparison_may_flip_on_a_last_digit():
    x = tf.constant([0.5, 0.6], tf.float64)
    reference = Reference(lambda: [tf.cast(tf.tanh(x) > np.tanh(0.5) + 1e-8, tf.float64)])
    assert reference.allows([np.float32([1, 1])], MANY_RUNS)
    assert not reference.allows([np.float32([0, 0])], MANY_RUNS)
