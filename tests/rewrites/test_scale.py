"""Tensors and graphs past 32 bits. These need about 10 GB of memory."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import stock
from tests.support.rewrites import check, ids, watch

pytestmark = pytest.mark.slow


def test_a_product_of_more_than_2_to_the_32_multiplications():
    # Small integers keep every sum exact, and yet a wrong index changes it.
    x, w = (np.float32(ids(2048, 2048, below=9, seed=seed) - 4) for seed in (0, 1))
    outcome = check(tf.matmul, x, tf.Variable(w), expected=np.float64(x) @ w, tolerance=0)
    outcome.assert_fused(MatMul=1)


def test_a_table_of_more_than_2_to_the_31_elements():
    count, width = (1 << 24) + 8, 128
    # Untouched pages cost nothing, and a session wraps aligned memory where a variable would copy.
    room = np.zeros(count * width + 16, np.float32)
    table = room[-room.ctypes.data % 64 // 4 :][: count * width].reshape(count, width)
    rows = np.int32([count - 1, 5, 1 << 24, 1 << 23])
    table[rows] = np.arange(4 * width).reshape(4, width)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = tf.compat.v1.placeholder(tf.float32, [None, width])
        fed_rows = tf.compat.v1.placeholder(tf.int32, [None])
        fetches = [
            tf.sparse.segment_sum(fed, fed_rows, [0, 1, 1, 2]),
            tf.nn.softmax(tf.gather(fed, fed_rows) * 0) * tf.gather(fed, fed_rows[::-1]),
        ]
        outcome = watch(lambda: session.run(fetches, {fed: table, fed_rows: rows}))
    assert (outcome.steps["Embedding"], outcome.left) == (3, {})
    np.testing.assert_array_equal(outcome.outputs[0], np.add.reduceat(table[rows], [0, 1, 3]))
    np.testing.assert_array_equal(outcome.outputs[1], table[rows[::-1]] / width)


def test_a_graph_past_2_gib_behaves_as_in_stock():
    def attempt():
        @tf.function(autograph=False)
        def model(x):
            # Three constants of 704 MiB, since no single one may reach the limit.
            parts = (np.arange(11 << 24, dtype=np.float32).reshape(-1, 4) + i for i in range(3))
            return sum(tf.gather(tf.constant(part), x) for part in parts) @ tf.eye(4)

        try:
            return model(tf.constant([1, 2])).numpy().tolist()
        except Exception as error:
            return type(error)

    with stock():
        expected = attempt()
    assert attempt() == expected
