"""Graphs as C++, Java and TF1 programs run them, where any node may be fed or fetched."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close
from tests.support.graphs import random
from tests.support.rewrites import watch

v1 = tf.compat.v1
X, W = random(3, 40), random(40, 40)
PRODUCT = np.float64(X) @ W


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


def test_any_node_can_be_fetched(session):
    x = v1.placeholder(tf.float32, [None, 40])
    product = x @ W
    biased = tf.nn.bias_add(product, W[0])
    outcome = watch(lambda: session.run([biased, tf.nn.relu(biased), product], {x: X}))
    assert_close(outcome.outputs, [PRODUCT + W[0], np.maximum(PRODUCT + W[0], 0), PRODUCT])
    assert outcome.steps["MatMul"] == 1


def test_a_node_in_the_middle_can_be_fed(session):
    hidden = tf.tanh(v1.placeholder(tf.float32, [8, 40]) @ W)
    outcome = watch(lambda: session.run(tf.nn.relu(hidden @ W), {hidden: np.resize(X, (8, 40))}))
    assert_close(outcome.outputs[:3], np.maximum(PRODUCT, 0))
    assert outcome.steps["MatMul"] == 1


@pytest.mark.parametrize("kind", ["constant", "read"])
def test_fed_weights_are_not_cached(session, kind):
    x = v1.placeholder(tf.float32, [None, 40])
    w = tf.constant(W) if kind == "constant" else tf.Variable(W).read_value()
    y = x @ w
    session.run(v1.global_variables_initializer())
    # TensorFlow wraps memory that is aligned, so the address stays while the contents change.
    room = np.empty(W.size + 16, np.float32)
    fed = room[-room.ctypes.data % 64 // 4 :][: W.size].reshape(W.shape)
    for scale in (1, 2, 3):
        fed[:] = W * scale
        outcome = watch(lambda: session.run(y, {x: X, w: fed}))
        assert_close(outcome.outputs, PRODUCT * scale)
        assert outcome.regions == 1
        assert_close(session.run(y, {x: X}), PRODUCT)


def test_reference_variables_are_not_cached(session):
    x, w = v1.placeholder(tf.float32, [None, 40]), v1.Variable(W, use_resource=False)
    y, double = x @ w, w.assign_add(w)
    session.run(w.initializer)
    for scale in (1, 2, 4):
        outcome = watch(lambda: session.run(y, {x: X}))
        assert_close(outcome.outputs, PRODUCT * scale)
        assert outcome.regions == 1
        session.run(double)


def test_a_control_edge_out_of_a_fused_node(session):
    x, counter = v1.placeholder(tf.float32, [None, 40]), tf.Variable(0)
    product = x @ W
    with tf.control_dependencies([product]):
        count = counter.assign_add(1)
    fetches = [tf.nn.relu(product), count]
    session.run(counter.initializer)
    for turn in (1, 2):
        outcome = watch(lambda: session.run(fetches, {x: X}))
        assert_close(outcome.outputs, [np.maximum(PRODUCT, 0), turn])
        assert outcome.regions == 1


def test_a_region_does_not_wait_for_what_waits_for_it(session):
    x, queue = v1.placeholder(tf.float32, [3, 40]), tf.queue.FIFOQueue(1, tf.float32, [(3, 40)])
    product = x @ W
    fetches = [queue.enqueue(product), (queue.dequeue() + product) @ W]
    options = v1.RunOptions(timeout_in_ms=600_000)
    outcome = watch(lambda: session.run(fetches, {x: X}, options)[1])
    assert_close(outcome.outputs, 2 * PRODUCT @ W)
    assert outcome.regions == 2


@pytest.mark.parametrize("taken", [False, True])
def test_only_the_branch_that_is_taken_runs(session, taken):
    x, flag = v1.placeholder(tf.float32, [None, None]), v1.placeholder(tf.bool, [])
    y = tf.cond(flag, lambda: x @ W, lambda: x @ W[:5])
    outcome = watch(lambda: session.run(y, {x: X if taken else X[:, :5], flag: taken}))
    assert_close(outcome.outputs, PRODUCT if taken else X[:, :5] @ W[:5])
    assert outcome.regions == 1
