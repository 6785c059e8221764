"""Run by test_stock_behaviour.py under TF_ENABLE_ZENDNN_OPTS=1, which gives us eager ops."""

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import assert_equal, running
from tests.support.graphs import random

IMAGE = random(1, 4, 4, 6)


def max_pool(window, strides):
    return tf.raw_ops.MaxPool(input=IMAGE, ksize=window, strides=strides, padding="VALID")


@pytest.mark.parametrize(
    ("window", "strides", "message"),
    [
        ([1, 1, 1, 4], [1, 1, 1, 4], "depth window to evenly divide the input depth"),
        ([1, 1, 1, 12], [1, 1, 1, 12], "depth window to evenly divide the input depth"),
        ([1, 1, 1, 2], [1, 1, 1, 1], "depth window to equal the depth stride"),
        ([1, 1, 1, 2], [1, 1, 1, 3], "depth window to equal the depth stride"),
        ([1, 2, 2, 2], [1, 2, 2, 2], "exactly one of pooling across depth or pooling across width"),
        ([2, 1, 1, 1], [1, 1, 1, 1], "not yet supported on the batch dimension"),
    ],
    ids=["remainder", "too_deep", "overlapping", "gaps", "also_spatial", "batch"],
)
def test_a_window_that_max_pool_does_not_implement(window, strides, message):
    with pytest.raises(tf.errors.UnimplementedError, match=message):
        max_pool(window, strides)
    with running("Reduce"):
        assert_equal(max_pool([1, 1, 1, 2], [1, 1, 1, 2]), IMAGE.reshape(1, 4, 4, 3, 2).max(4))


def test_spatial_pooling_ignores_a_stride_across_channels():
    with running("Pool"):
        pooled = max_pool([1, 2, 2, 1], [1, 2, 2, 2])
    assert_equal(pooled, IMAGE.reshape(1, 2, 2, 2, 2, 6).max((2, 4)))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((3,), (3, 2), r"In\[0\] and In\[1\] has different ndims: \[3\] vs. \[3,2\]"),
        ((2, 3), (3,), r"In\[0\] and In\[1\] has different ndims: \[2,3\] vs. \[3\]"),
        ((3,), (3,), r"In\[0\] and In\[1\] ndims must be == 2: 1"),
        ((2, 2, 3), (3, 2), r"In\[0\] and In\[1\] has different ndims: \[2,2,3\] vs. \[3,2\]"),
        ((2, 3), (4, 2), r"Matrix size-incompatible: In\[0\]: \[2,3\], In\[1\]: \[4,2\]"),
    ],
    ids=["left_vector", "right_vector", "two_vectors", "batch", "sizes"],
)
def test_operands_that_matmul_refuses(a, b, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        tf.raw_ops.MatMul(a=random(*a), b=random(*b))
    with running("MatMul"):
        assert_equal(tf.raw_ops.MatMul(a=np.ones((2, 3), "f"), b=np.ones((3, 2), "f")), 3)
