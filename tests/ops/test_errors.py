"""Bad input raises InvalidArgument with the user's node and the shapes, and the next call works."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close
from tests.support.graphs import as_graph, random
from tests.support.rewrites import watch

MATRIX, IMAGE, FILTER = random(4, 4), random(1, 4, 4, 3), random(3, 3, 3, 2)
TABLE = np.float32([[1, 2], [3, 4], [5, 6], [7, 8]])


def conv(x, w):
    return tf.nn.conv2d(x, w, 1, "VALID", name="culprit")


def attend(q, k, v):
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True, name="culprit")) @ v


CASES = {
    "matmul": (
        lambda a, b: tf.matmul(a, b, name="culprit"),
        (MATRIX, MATRIX),
        (random(2, 3), MATRIX),
        r"culprit.*\[2, ?3\].*\[4, ?4\]",
    ),
    "batches": (
        lambda a, b: tf.matmul(a, b, name="culprit"),
        (random(2, 4, 4), random(2, 4, 4)),
        (random(2, 4, 4), random(3, 4, 4)),
        r"culprit.*\[2, ?4, ?4\].*\[3, ?4, ?4\]",
    ),
    "bias": (
        lambda a, b: tf.nn.bias_add(tf.matmul(a, a, name="culprit"), b, name="culprit_bias"),
        (MATRIX, random(4)),
        (MATRIX, random(1)),
        r"culprit.*\[1\]",
    ),
    "add_n": (
        lambda a, b: tf.add_n([tf.matmul(a, a, name="culprit"), b, b * b], name="culprit_sum"),
        (MATRIX, MATRIX),
        (MATRIX, random(1, 4)),
        r"culprit.*\[1, ?4\]",
    ),
    "broadcast": (
        lambda a, b: tf.tanh(tf.add(a, b, name="culprit")),
        (MATRIX, MATRIX),
        (MATRIX, random(4, 3)),
        r"culprit.*\[4, ?3\]",
    ),
    "channels": (
        conv,
        (IMAGE, FILTER),
        (random(1, 4, 4, 2), FILTER),
        r"culprit.*\[1, ?4, ?4, ?2\]",
    ),
    "small_image": (conv, (IMAGE, FILTER), (random(1, 1, 1, 3), FILTER), r"culprit.*too small"),
    "reshape": (
        lambda a, b: tf.reshape(a @ b, [2, 8], name="culprit"),
        (MATRIX, MATRIX),
        (random(3, 4), MATRIX),
        r"culprit.*(12|\[3, ?4\])",
    ),
    "attention": (
        attend,
        (random(2, 3, 4),) * 3,
        (random(2, 3, 4), random(2, 3, 5), random(2, 3, 4)),
        r"culprit.*\[2, ?3, ?5\]",
    ),
}


def assert_fails_then_works(function, good, bad, message):
    graph = as_graph(function, *good, shapes="rank")
    assert watch(lambda: graph(*good)).regions == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        graph(*bad)
    assert_close(graph(*good), function(*map(tf.constant, good)))


@pytest.mark.parametrize("case", CASES)
def test_shapes_that_do_not_fit(case):
    assert_fails_then_works(*CASES[case])


@pytest.mark.parametrize("bad", [4, -1, 2**32 + 1])
@pytest.mark.parametrize(
    "look_up",
    [
        lambda table, ids: tf.gather(table, ids, name="culprit"),
        lambda table, ids: tf.reduce_sum(tf.gather(table + 0, ids, name="culprit"), 0),
        lambda table, ids: tf.sparse.segment_mean(table, ids, [0, 0], name="culprit"),
    ],
    ids=["rows", "bags", "segments"],
)
def test_ids_out_of_range(look_up, bad):
    table = tf.Variable(TABLE)
    good = (np.int64([3, 0]),)
    assert_fails_then_works(
        lambda ids: look_up(table, ids), good, (np.int64([0, bad]),), rf"culprit.*{bad}"
    )


def test_segments_out_of_order():
    def pool(segments):
        return tf.sparse.segment_sum(TABLE, [0, 1, 2], segments, name="culprit")

    good, bad = (np.int32([0, 0, 2]),), (np.int32([1, 0, 2]),)
    assert_fails_then_works(pool, good, bad, "culprit.*not increasing")
