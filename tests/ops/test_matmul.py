"""Matrix products, as each stock op spells them."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import random
from tests.support.rewrites import check, observe, weight

FLAGS = list(itertools.product([False, True], repeat=2))


@pytest.mark.parametrize(("transpose_a", "transpose_b"), FLAGS)
@pytest.mark.parametrize("make_b", [random, weight])
def test_transposes(transpose_a, transpose_b, make_b):
    a = random(37, 13) if transpose_a else random(13, 37)
    b = make_b(21, 37) if transpose_b else make_b(37, 21)
    outcome = check(lambda a, b: tf.matmul(a, b, transpose_a, transpose_b), a, b, shapes="rank")
    outcome.assert_fused(MatMul=1)


@pytest.mark.parametrize(
    ("op", "a_batch", "b_batch", "adjoints"),
    [
        ("BatchMatMul", (2, 3), (2, 3), FLAGS[0]),
        ("BatchMatMulV2", (2, 1), (3,), FLAGS[1]),
        ("BatchMatMulV2", (), (2, 3), FLAGS[2]),
        ("BatchMatMulV2", (4,), (), FLAGS[3]),
        ("BatchMatMulV3", (1, 3), (2, 1), FLAGS[3]),
    ],
)
def test_batches_broadcast(op, a_batch, b_batch, adjoints):
    def product(x, y):
        more = {"Tout": x.dtype} if op.endswith("V3") else {}
        return getattr(tf.raw_ops, op)(x=x, y=y, adj_x=adjoints[0], adj_y=adjoints[1], **more)

    a = random(*a_batch, *((7, 5) if adjoints[0] else (5, 7)))
    b = random(*b_batch, *((9, 7) if adjoints[1] else (7, 9)))
    check(product, a, b, shapes="unknown").assert_fused(MatMul=1)


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("ab,bc->ac", (3, 4), (4, 5)),
        ("ab,cb->ca", (3, 4), (5, 4)),
        ("abc,cde->abde", (2, 3, 4), (4, 5, 6)),
        ("abcd,cde->abe", (2, 3, 4, 5), (4, 5, 6)),
        ("abcd,dce->eab", (2, 3, 4, 5), (5, 4, 6)),
        ("...c,cd->...d", (2, 3, 4), (4, 5)),
        ("...ab,...bc->...ac", (2, 1, 3, 4), (6, 4, 5)),
        ("bhid,bhjd->bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("bd,bld->bl", (2, 5), (2, 6, 5)),
        ("a,a->", (3,), (3,)),
    ],
)
@pytest.mark.parametrize("make_b", [random, weight])
def test_einsum(equation, a, b, make_b):
    def einsum(a, b):
        return tf.raw_ops.Einsum(inputs=[a, b], equation=equation)

    check(einsum, random(*a), make_b(*b), shapes="rank").assert_fused(MatMul=1)


def test_an_outer_product_is_a_formula():
    outcome = check(lambda a, b: tf.tanh(tf.einsum("a,b->ba", a, b) * 2), random(9), random(5))
    outcome.assert_fused(Elementwise=1)


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("last_bit", [0, 1], ids=["bfloat16", "float32"])
def test_weights_that_were_bfloat16_lose_nothing(rows, last_bit):
    bits = random(257, 300).view(np.uint32) & 0xFFFF0000
    bits[rows - 1, -1] |= last_bit
    values = bits.view(np.float32)
    picks = np.eye(rows, 257, dtype=np.float32) * np.float32(1 + 2**-20)
    outcome = check(tf.matmul, picks, tf.Variable(values))
    np.testing.assert_array_equal(outcome.outputs, values[:rows] * picks[0, 0])


@pytest.mark.parametrize("equation", ["aa,ab->b", "ab,cd->ad"])
def test_an_einsum_that_is_no_product_is_left(equation):
    outcome = check(lambda a, b: tf.einsum(equation, a, b), random(3, 3), random(3, 3, seed=1))
    outcome.assert_fused(regions=0, left=["Einsum"])


@pytest.mark.parametrize(("m", "k", "n"), [(0, 4, 3), (2, 0, 3), (2, 4, 0)])
def test_empty_operands(m, k, n):
    # Stock's own fused op is wrong where k is 0.
    def dense(x, w, bias):
        return tf.nn.relu(tf.nn.bias_add(tf.matmul(x, w), bias))

    x, w, bias = random(m, k), random(k, n), np.float32([1, -2, 3][:n])
    outcome = check(dense, x, w, bias, shapes="rank", expected=np.maximum(x @ w + bias, 0))
    outcome.assert_fused(MatMul=1)


def test_a_long_inner_axis_is_summed_exactly():
    a, b = np.ones((20011, 3), np.float32), tf.Variable(tf.ones((20011, 2)))
    outcome = check(lambda a, b: tf.matmul(a, b, transpose_a=True), a, b, tolerance=0)
    outcome.assert_fused(MatMul=1)


def test_nan_and_infinity_stay_in_their_rows():
    x = random(4, 9)
    x[1, 2], x[2, 8] = np.nan, np.inf
    check(tf.matmul, x, weight(9, 19)).assert_fused(MatMul=1)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.complex64])
def test_other_types_are_left(dtype):
    outcome = observe(tf.matmul, np.ones((2, 3), dtype), np.ones((3, 2), dtype))
    outcome.assert_untouched()
    np.testing.assert_array_equal(outcome.outputs, np.full((2, 2), 3, dtype))
