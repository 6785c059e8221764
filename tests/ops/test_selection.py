"""Ops that choose, count and scatter give exactly what stock gives, errors included."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.support.graphs import random, run, run_stock
from tests.support.rewrites import ids

INTS = ids(3, 4, 5, below=9) - 4
TIES = np.float32(ids(5, 700, below=40))
ODD = np.float32([[np.nan, 1, 1], [-np.inf, -np.inf, -np.inf], [-0.0, 0, -1], [2, np.inf, np.nan]])
EXTREMES = np.int32([-(2**31), -7, -1, 0, 5, 33, 2**31 - 1])


def in_a_loop(function):
    """A loop is taken whole or not at all, so this makes a region of any op that we have."""

    def looped(one, *args):
        def body(i, level, _):
            outputs = tf.nest.flatten(
                function(*(tf.cond(i > 0, lambda x=x: x, lambda x=x: x) for x in args))
            )
            return i + 1, tf.tanh(level), outputs

        shapes = tf.function(function, autograph=False).get_concrete_function(*args).outputs
        first = [tf.zeros([], each.dtype) for each in shapes]
        anything = tf.TensorShape(None)
        state = (0, tf.fill([2], tf.cast(one, tf.float32)), first)
        open_shapes = (anything, anything, [anything] * len(first))
        return tf.while_loop(lambda i, *_: i < one, body, state, open_shapes)[1:]

    return looped


def same(function, *args):
    looped, args = in_a_loop(function), (np.int32(1), *args)
    (_, outputs), calls = run(looped, *args, shapes="rank")
    assert calls["_ZentfLoop"] == 1
    for ours, theirs in zip(outputs, run_stock(looped, *args, shapes="rank")[1], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    "x", [INTS, np.int64(INTS) << 61, INTS[:, :0]], ids=["int32", "wraps", "empty"]
)
def test_folds(x):
    def function(x, axes):
        folds = (tf.reduce_sum, tf.reduce_min, tf.reduce_max)
        truths = [
            fold(x > -3, axis) for fold in (tf.reduce_all, tf.reduce_any) for axis in (1, None)
        ]
        return [
            fold(x, each, keep) for fold in folds for each, keep in ((axes, True), (1, False))
        ], truths

    same(function, x, np.int32([-1, 0]))


@pytest.mark.parametrize("x", [TIES, ODD, INTS], ids=["ties", "odd", "integers"])
def test_places_of_extremes(x):
    same(lambda x: [find(x, axis) for find in (tf.argmax, tf.argmin) for axis in (0, -1)], x)


@pytest.mark.parametrize(
    "x", [random(3, 40, 1100), INTS, INTS[:, :0]], ids=["float", "int", "empty"]
)
def test_running_sums(x):
    ways = [(axis, way & 1 > 0, way > 1) for axis in (1, -1) for way in range(4)]
    same(lambda x: [tf.cumsum(x, *way) for way in ways], x)


@pytest.mark.parametrize(
    "x", [TIES, random(3, 700), np.sort(random(2, 700))], ids=["ties", "random", "rising"]
)
def test_top_k_has_stocks_order_even_unsorted(x):
    counts = (0, 1, 2, 5, 40, 300, 699, 700)
    same(lambda x: [tf.math.top_k(x, k, order) for k in counts for order in (True, False)], x)


@pytest.mark.parametrize("x", [np.int32(TIES) - 20, (1 << 60) + np.int64(TIES)], ids=["32", "64"])
def test_top_k_of_integers_is_exact(x):
    same(lambda x: [tf.math.top_k(x, k) for k in (0, 1, 5, 300, 700)], x)


@pytest.mark.parametrize("seed", [np.int32([1, -2]), np.int64([2**40 + 3, 5])])
def test_a_seed_draws_what_stock_draws(seed):
    def function(few, many, seed):
        draw = tf.random.stateless_categorical
        return draw(few, 7, seed), draw(many, 99, seed, tf.int32)

    same(function, ODD, 2 * random(1, 3000), seed)


def test_bits():
    def function(a, b, x):
        bits = tf.bitwise
        pairs = (
            bits.bitwise_and,
            bits.bitwise_or,
            bits.bitwise_xor,
            bits.left_shift,
            bits.right_shift,
        )
        return [f(a, b) for f in pairs], bits.invert(a), tf.abs(a), tf.bitcast(x, tf.int32)

    same(function, EXTREMES[:, None], EXTREMES, ODD)


@pytest.mark.parametrize("start", [[0, 1, 2], [-5, 9, 1], [2**31 - 1] * 3])
def test_windows_are_clamped(start):
    def function(x, start):
        window = xla.dynamic_slice(x, start, [2, 1, 3])
        return window, xla.dynamic_update_slice(x, window * 9, start)

    same(function, INTS, np.int32(start))


def test_scatters_and_batched_gathers():
    def function(x, places, rows, picks):
        return [
            tf.tensor_scatter_nd_update(x, places, rows),
            tf.tensor_scatter_nd_add(x, places, rows),
            tf.scatter_nd(places, rows, tf.shape(x)),
            *(tf.gather(x, picks, axis=axis, batch_dims=1) for axis in (1, 2)),
            tf.gather(x, picks, axis=2, batch_dims=2),
        ]

    places = np.int32([[0, 1], [2, 3], [0, 1]])
    same(function, np.float32(INTS), places, random(3, 5), ids(3, 4, 2, below=4))


def test_bands_and_true_places():
    def function(x, two):
        bands = [tf.linalg.band_part(x, *widths) for widths in ((two, 0), (-1, two), (1, 5))]
        return bands, tf.where(x > 0), tf.where(x > 9), tf.where(two[None] > 0)

    same(function, INTS, np.int32(2))


BAD = {
    "Invalid reduction dimension": lambda x, n: tf.reduce_sum(x, n),
    "duplicate dimension": lambda x, n: tf.reduce_min(x, [n - 6, -2]),
    "Expected dimension in the range": lambda x, n: tf.argmax(x, n),
    "is empty": lambda x, n: tf.argmax(x[n:], 0),
    "scan axis": lambda x, n: tf.cumsum(x, n),
    "at least k columns": lambda x, n: tf.math.top_k(tf.cast(x, tf.float32), n),
    "non-?negative": lambda x, n: tf.random.stateless_categorical(
        tf.cast(x[0], tf.float32), -n, [1, 2]
    ),
    "does not index into": lambda x, n: tf.tensor_scatter_nd_update(x, [[n, 0, 0]], [1]),
    "is not in": lambda x, n: tf.gather(x, tf.fill([3, 1], n), axis=1, batch_dims=1),
    "should be equal to indices": lambda x, n: tf.gather(x, tf.fill([n, 1], 0), batch_dims=1),
    "num_lower must be": lambda x, n: tf.linalg.band_part(x, n, 0),
    "is not compatible with expected": lambda x, n: tf.ensure_shape(x[:n], [2, None, 5]),
    "": lambda x, n: xla.dynamic_update_slice(x, tf.fill([n, 1, 1], 0), [0, 0, 0]),
}  # fmt: skip


@pytest.mark.parametrize("words", BAD)
def test_errors(words):
    for runner, sign in ((run_stock, ""), (run, "(?=.*zentf)")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s)^{sign}.*{words}"):
            runner(in_a_loop(BAD[words]), np.int32(1), INTS, np.int32(7), shapes="rank")
