"""Elementwise ops, softmax and reductions."""

import math

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import random
from tests.support.rewrites import check, ids, weight

UNARY = [
    "Abs", "Elu", "Erf", "Erfc", "Exp", "Inv", "LeakyRelu", "Neg", "Reciprocal", "Relu", "Relu6",
    "Rsqrt", "Selu", "Sigmoid", "Softplus", "Softsign", "Sqrt", "Square", "Tanh",
]  # fmt: skip
BINARY = [
    "Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "DivNoNan", "Maximum", "Minimum",
    "SquaredDifference",
]  # fmt: skip
COMPARISONS = ["Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"]


def raw(op, *inputs):
    function = getattr(tf.raw_ops, op)
    if op in {"Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus", "Softsign"}:
        return function(features=inputs[0])
    return function(**dict(zip("xy", inputs, strict=False)))


@pytest.mark.parametrize("op", UNARY)
def test_unary(op):
    x = 3 * random(3, 37)
    x[1, :3] = x[2, -3:] = np.nan, np.inf, -np.inf
    expected = np.vectorize(math.erf)(x) if op == "Erf" else None  # Stock's is NaN at infinity.
    outcome = check(lambda x, y: raw(op, x * y), x, np.ones(37, np.float32), expected=expected)
    outcome.assert_fused(Elementwise=1)


@pytest.mark.parametrize("op", BINARY)
def test_binary_ops_broadcast(op):
    x, y = random(3, 1, 37), random(3, 2, 37, seed=1)
    y[0, 1, 5] = 0
    check(lambda x, y: tf.abs(raw(op, x, y)), x, y, shapes="rank").assert_fused(Elementwise=1)


@pytest.mark.parametrize("op", COMPARISONS)
def test_comparisons_and_select(op):
    x, y = np.float32([[1, 2, 3, np.nan]]), np.float32([[2], [np.nan]])

    def choose(x, y):
        return tf.where(raw(op, x, y), x, 7 - x)

    check(choose, x, y, shapes="unknown").assert_fused(Elementwise=1)


def test_logic_on_comparisons():
    def choose(x, y):
        return tf.where((x > 0) & ~(y < 0) | (x < y), x, y)

    check(choose, random(5, 9), random(5, 9, seed=1)).assert_fused(Elementwise=1)


def test_integers_and_casts_feed_a_formula():
    def function(x, n):
        flags = tf.cast((n // 2 + n % 3) * 2 > tf.maximum(n, 4), x.dtype)
        return x * flags + tf.cast(-n, x.dtype)

    check(function, random(4, 9), ids(4, 9, below=20) - 6).assert_fused(Elementwise=1)


def test_a_chain_longer_than_one_formula():
    def chain(x, y):
        for _ in range(25):
            x = tf.tanh(x + y)
        return x

    check(chain, random(3, 9), random(3, 9, seed=1)).assert_fused(Elementwise=2)


def test_clipping_joins_a_formula():
    def clipped(x, w):
        return tf.raw_ops.ClipByValue(
            t=x @ w, clip_value_min=tf.cast(-0.5, x.dtype), clip_value_max=tf.cast(0.25, x.dtype)
        )

    outcome = check(lambda x, w, v: clipped(x, w) @ v, random(3, 4), weight(4, 5), weight(5, 2))
    outcome.assert_fused(MatMul=2)


def test_one_cheap_op_alone_is_left():
    check(tf.nn.relu, random(3, 4)).assert_untouched()


def test_halves_of_a_split_are_not_taken_for_swish():
    def gates(x):
        a, b = tf.split(x, 2, axis=-1)
        return tf.concat([tf.sigmoid(a) * b, a * tf.sigmoid(b)], 0)

    outcome = check(gates, np.float32([[1, -4]]), expected=np.float32([[-2.924234], [0.0179862]]))
    assert outcome.regions == 1


@pytest.mark.parametrize("shape", [(37,), (3, 1), (2, 3, 70)])
def test_softmax(shape):
    check(tf.nn.softmax, 10 * random(*shape), shapes="unknown").assert_fused(Softmax=1)


def test_softmax_over_a_middle_axis():
    check(lambda x: tf.nn.softmax(x, axis=1), random(2, 5, 3)).assert_fused(Softmax=1)


def test_softmax_of_very_negative_scores():
    x = np.float32([[-1000, -1001], [0, -np.inf], [-1e9, -1e9], [-np.inf, -np.inf]])
    expected = np.float32([[0.7310586, 0.2689414], [1, 0], [0.5, 0.5], [np.nan, np.nan]])
    check(tf.nn.softmax, x, expected=expected).assert_fused(Softmax=1)


@pytest.mark.parametrize("reduce", [tf.reduce_sum, tf.reduce_mean, tf.reduce_max])
@pytest.mark.parametrize(("axis", "keep"), [(-1, False), (0, True), ([1, 2], False), (None, True)])
def test_reductions(reduce, axis, keep):
    outcome = check(lambda x, w: reduce(x @ w, axis, keep), random(2, 3, 4, 5), weight(5, 19))
    outcome.assert_fused(MatMul=1, Reduce=1)


def test_a_reduction_over_axes_apart():
    outcome = check(lambda x, w: tf.reduce_mean(x @ w, [3, 0, 1]), random(2, 3, 4, 5), weight(5, 6))
    outcome.assert_fused(MatMul=1, Reduce=2)
