"""Run by test_repeatable_answers.py under each setting that narrows numbers.

The same weights give the same answer, however often they have changed before.
"""

import os

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import ON_STOCK, conv, running
from tests.support import assert_close
from tests.support.graphs import as_graph, random
from tests.support.rewrites import weight

# Far below the error of any narrow format, and above that of another order of sums.
TOLERANCE = 2e-5


def in_bfloat16(layer):
    return lambda *operands: tf.cast(layer(*(tf.cast(x, tf.bfloat16) for x in operands)), "float32")


LAYERS = {
    "one_row": (tf.matmul, (1, 512), (512, 512)),
    "many_rows": (tf.matmul, (24, 512), (512, 512)),
    "derived": (lambda x, w: tf.matmul(x, w * 2, transpose_b=True), (2, 512), (512, 512)),
    "conv": (conv, (1, 12, 12, 64), (3, 3, 64, 64)),
    "bfloat16_dense": (in_bfloat16(tf.matmul), (2, 512), (512, 512)),
    "bfloat16_conv": (in_bfloat16(conv), (1, 12, 12, 64), (3, 3, 64, 64)),
}


def fresh_answer(layer, x, w):
    """From a model that has never had other weights."""
    copy = tf.Variable(w.numpy())
    return as_graph(lambda x: layer(x, copy), x)(x)


@pytest.mark.skipif(ON_STOCK, reason="stock has no such settings")
def test_the_setting_is_in_force():
    assert os.environ.keys() & {"ZENTF_WEIGHTS", "ZENTF_ACTIVATIONS", "TF_ZENDNN_PLUGIN_BF16"}
    x, w = random(1, 512), weight(512, 512)
    assert np.abs(fresh_answer(tf.matmul, x, w) - x @ w.numpy()).max() > 1e-3


@pytest.mark.parametrize("case", LAYERS)
def test_after_many_updates(case):
    layer, x, w = LAYERS[case]
    x, w = tf.constant(random(*x)), weight(*w)
    graph = as_graph(lambda x: layer(x, w), x)
    for _ in range(8):
        graph(x)
        w.assign(w * 1.01)
    expected = fresh_answer(layer, x, w)
    with running("Region"):
        for _ in range(70):  # More calls than the cache ever pauses for.
            assert_close(graph(x), expected, TOLERANCE)


@pytest.mark.parametrize("case", LAYERS)
def test_sets_of_weights_in_turn(case):
    layer, x, w = LAYERS[case]
    x, weights = tf.constant(random(*x)), [weight(*w, seed=seed) for seed in range(3)]
    graph = tf.function(lambda x, w: layer(x, w), autograph=False)
    expected = [fresh_answer(layer, x, w) for w in weights]
    with running("Region"):
        for _ in range(5):
            assert_close([graph(x, w) for w in weights], expected, TOLERANCE)


@pytest.mark.parametrize("case", ["one_row", "many_rows", "bfloat16_dense"])
def test_after_a_batch_of_another_size(case):
    layer, x, w = LAYERS[case]
    x, w = tf.constant(random(*x)), weight(*w)
    graph = as_graph(lambda x: layer(x, w), x, shapes="batch")
    with running("MatMul"):
        first = graph(x)
        for rows in (100, 1, 5):
            graph(random(rows, 512))
            assert_close(graph(x), first, TOLERANCE)
