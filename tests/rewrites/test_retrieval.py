"""The best scores of a product are chosen without storing the rest."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.checks import peak_memory
from tests.support.rewrites import check, ids

# Small integers give exact scores, with many ties.
QUERIES = np.float32(ids(5, 6, below=5)) - 2
ITEMS = tf.Variable(np.float32(ids(3000, 6, below=5)) - 2)


def scores(queries, items):
    return tf.matmul(queries, items, transpose_b=True)


@pytest.mark.parametrize("k", [1, 10, 2000])
def test_ties_go_to_the_first(k):
    def best(queries, items, k):
        return tuple(tf.math.top_k(tf.nn.relu(scores(queries, items) - 3), k))

    check(best, QUERIES, ITEMS, np.int32(k)).assert_fused(MatMulTop=1)


def test_indices_alone_pick_the_items():
    def best(queries, items):
        return tf.gather(tf.range(3000) * 2, tf.math.top_k(scores(queries, items), 7).indices)

    check(best, QUERIES, ITEMS).assert_fused(MatMulTop=1)


NEAR_MISSES = {
    "scores_are_returned": lambda all: (tf.math.top_k(all, 3).values, all),
    "unsorted": lambda all: tf.reduce_sum(tf.math.top_k(all, 3, sorted=False).values, 1),
    "best_queries": lambda all: tf.math.top_k(tf.transpose(all), 3).values,
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_near_misses(case):
    outcome = check(lambda *both: NEAR_MISSES[case](scores(*both)), QUERIES, ITEMS)
    assert (outcome.steps["MatMul"], outcome.steps["TopK"]) == (1, 1)


@pytest.mark.two_threads
def test_the_scores_are_never_stored():
    items = tf.Variable(tf.random.stateless_normal((100_000, 4), (1, 2)))
    graph = tf.function(lambda queries: tf.math.top_k(scores(queries, items), 5))
    with peak_memory() as peak:
        graph(tf.ones((1000, 4)))  # 400 MB of scores
    assert peak.mebibytes < 100
