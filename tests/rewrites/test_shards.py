"""A batch is shared out among threads only where its examples do not meet."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, kernel_calls
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, ids, weight
from zentf import _library

BATCH = 66
X, W = random(BATCH, 4, 128), random(128, 128) / 11


def shards_of(after, *more, shapes="batch"):
    """Check `after` on the result of a layer that is worth sharding, and count the layer's runs."""
    with kernel_calls() as calls:
        outcome = check(
            lambda x, w, *rest: after(x @ w, *rest), X, tf.Variable(W), *more, shapes=shapes
        )
    assert outcome.regions == 1
    return calls["_ZentfMatMul"] // outcome.steps["MatMul"]


APART = {
    "softmax": tf.nn.softmax,
    "pooled": lambda y: (y, tf.reduce_mean(y, 1)),
    "rows": lambda y: tf.reshape(tf.nn.softmax(tf.reshape(y, [-1, 128])), [-1, 512]),
    "time_major": lambda y: tf.reduce_max(tf.transpose(y, [1, 0, 2]), 0),
    "attention": lambda y: tf.nn.softmax(tf.matmul(y, y, transpose_b=True) / 128) @ y,
}


@pytest.mark.parametrize("case", APART)
def test_examples_that_stay_apart(case):
    shards = shards_of(APART[case])
    assert (shards > 1) == (_library.thread_budget() > 1)


def test_a_slice_of_an_axis_of_unknown_length_keeps_them_apart():
    shards = shards_of(lambda y: y[:, 1:] - y[:, :-1], shapes=[[None, None, 128]])
    assert (shards > 1) == (_library.thread_budget() > 1)


def batch_of(y):
    return tf.shape(y)[0]


MIXED = {
    "softmax": lambda y: tf.nn.softmax(y, 0),
    "reverse": lambda y: tf.reverse(y, [0]),
    "backwards": lambda y: y[::-1],
    "centred": lambda y: y - tf.reduce_mean(y, 0),
    "first": lambda y: y + y[:1],
    "rolled": lambda y: tf.concat([y[1:], y[:1]], 0),
    "shifted": lambda y: tf.pad(y, [[1, 0], [0, 0], [0, 0]])[:-1],
    "pairs": lambda y: tf.matmul(y[:, 0], y[:, 1], transpose_b=True),
    "gram": lambda y: y[:, 0] @ tf.matmul(y[:, 0], y[:, 1], transpose_a=True),
    "reshaped": lambda y: tf.transpose(tf.reshape(y, [4, -1, 128]), [1, 0, 2]),
    "doubled": lambda y: tf.reshape(tf.tile(y, [2, 1, 1]), [-1, 8, 128]),
    "halves": lambda y: tf.concat(tf.split(tf.reshape(y, [-1, 128]), 4), 1),
    "counted": lambda y: y / tf.cast(batch_of(y), y.dtype),
    "fewer": lambda y: y / tf.cast(batch_of(y[1:]), y.dtype),
    "halved": lambda y: y * tf.cast(batch_of(y[::2]), y.dtype),
    "numbered": lambda y: y + tf.cast(tf.range(batch_of(y)), y.dtype)[:, None, None],
    "repeated": lambda y: tf.while_loop(
        lambda i, _: i < batch_of(y), lambda i, z: (i + 1, z * 0.99), (0, y)
    )[1],
    "scanned": lambda y: tf.scan(lambda total, row: tf.tanh(total * 0.5 + row), y),
}


@pytest.mark.parametrize("case", MIXED)
def test_examples_that_meet(case):
    assert shards_of(MIXED[case]) == 1


def test_a_shape_from_another_region_is_that_of_the_whole_batch():
    def model(x, w):
        rows = tf.stack([batch_of(x), -1])
        y = tf.nn.softmax(tf.reshape(tf.sin(x), rows))
        return tf.reshape(x * 2 + 1, rows), tf.reshape(y, [-1, tf.shape(x)[1], 128]) @ w * 100

    outcome = check(model, random(64, 4, 128), tf.Variable(W), shapes=[[None, None, 128]])
    assert outcome.steps["Softmax"] == 1


def test_a_list_that_holds_mixed_examples_from_an_earlier_iteration():
    def model(x, w):
        def body(i, items, h):
            items = items.write(i + 1, h)
            earlier = items.read(i)
            return i + 1, items.write(i + 1, h - tf.reduce_mean(h, 0)), tf.tanh(earlier @ w) + x

        items = tf.TensorArray(x.dtype, 5, clear_after_read=False, element_shape=[None, 128])
        return tf.while_loop(lambda i, *_: i < 4, body, (0, items, x))[2]

    x = X[:, 0]
    expected = x
    for _ in range(2):
        expected = np.tanh((expected - expected.mean(0)) @ W) + x
    assert check(model, x, tf.Variable(W), expected=expected).steps["Loop"] == 1


def test_ids_into_the_batch():
    assert shards_of(tf.gather, ids(BATCH, below=BATCH)) == 1


def test_an_input_whose_batch_is_one_broadcasts():
    shards_of(tf.add, random(1, 4, 128))


def test_errors_are_those_of_the_whole_batch():
    w, table = tf.Variable(W), weight(9, 128)

    def model(x, rows):
        return x @ w + tf.gather(table, rows, name="culprit")

    rows = ids(BATCH, 4, below=9)
    graph = as_graph(model, X, rows, shapes="batch")
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"\[{BATCH}, ?4, ?128\]"):
        graph(X, rows[:-2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="culprit"):
        graph(X, np.concatenate([rows[1:], rows[:1] + 9]))
    assert_close(graph(X, rows), model(X, rows))
