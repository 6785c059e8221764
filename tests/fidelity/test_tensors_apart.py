"""Tensors that stock keeps apart stay apart. An op that works in place shows if they do not."""

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import assert_equal, repeat, running, variable
from tests.support.graphs import as_graph

v1 = tf.compat.v1


def scribble_on(tensor):
    tf.raw_ops.InplaceAdd(x=tensor, i=[0], v=tf.ones_like(tensor[:1]))


def snapshot(x):
    return tf.raw_ops.Snapshot(input=x)


# Each gives the values of a square of ones in a buffer of its own. `n` is 1, and comes at run time
# so that TensorFlow cannot drop the op.
COPIES = {
    "snapshot": lambda y, n: snapshot(y),
    "deep_copy": lambda y, n: tf.raw_ops.DeepCopy(x=y),
    "reshaped_snapshot": lambda y, n: tf.reshape(snapshot(y), [-1, 2 * n, y.shape[1]]),
    "snapshot_of_a_slice": lambda y, n: snapshot(y[n - 1 :]),
    "snapshot_in_a_loop": lambda y, n: repeat(n, snapshot, y),
    "gather": lambda y, n: tf.gather(y, tf.range(tf.shape(y)[0])),
    "reverse": lambda y, n: tf.reverse(y, [n]),
    "times_one": lambda y, n: y * tf.cast(n, tf.float32),
    "there_and_back": lambda y, n: tf.cast(tf.cast(y, tf.bfloat16), tf.float32),
}
each_copy = pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
# Small tensors and large ones come from different allocators.
each_size = pytest.mark.parametrize("size", [8, 64])


@each_copy
@each_size
def test_an_output_and_its_copy(copy, size):
    w, x = variable(np.eye(size)), tf.ones((size, size))

    def model(x, n):
        y = x @ w
        return y, copy(y, n)

    graph = as_graph(model, x, 1, shapes="batch")
    for changed in (0, 1):
        with running("MatMul"):
            outputs = graph(x, 1)
        scribble_on(outputs[changed])
        assert_equal(outputs[1 - changed], 1)


@each_copy
def test_an_input_and_its_copy(copy):
    w, x = variable(np.eye(64)), tf.constant(np.ones((64, 64), np.float32))

    def model(x, n):
        y = copy(x, n)
        return y, tf.reshape(y, [-1, 64]) @ w

    with running("MatMul"):
        y, product = as_graph(model, x, 1, shapes="batch")(x, 1)
    scribble_on(y)
    assert_equal([x, product], 1)


def test_a_snapshot_is_changed_in_the_same_graph():
    w, x = variable(np.eye(64)), tf.ones((64, 64))

    def model(x):
        y = x @ w
        return y, tf.raw_ops.InplaceAdd(x=snapshot(y), i=[0], v=tf.ones((1, 64)))

    with running("MatMul"):
        y, changed = as_graph(model, x, shapes="batch")(x)
    assert_equal(y, 1)
    assert_equal(changed[0], 2)


@each_size
@pytest.mark.parametrize(
    "derive",
    [snapshot, tf.transpose, lambda w: tf.abs(w * w), lambda w: tf.concat([w[:3], w[3:]], 0)],
    ids=["snapshot", "transpose", "formula", "concat"],
)
def test_an_output_that_is_derived_from_weights(derive, size):
    w, x = variable(np.ones((size, size))), tf.ones((2, size))

    def model(x):
        derived = derive(w)
        return derived, x @ derived

    graph = as_graph(model, x, shapes="batch")
    for _ in range(3):
        with running("MatMul"):
            derived, product = graph(x)
        assert_equal([derived, w], 1)
        assert_equal(product, size)
        scribble_on(derived)


def test_rows_of_a_table_are_copies():
    table, rows = variable(np.ones((4, 64))), tf.range(4)
    graph = as_graph(lambda rows: tf.gather(table, rows), rows)
    with running("Embedding"):
        scribble_on(graph(rows))
    assert_equal([graph(rows), table], 1)


@each_size
def test_the_outputs_of_two_calls(size):
    w, x = variable(np.eye(size)), tf.ones((size, size))
    graph = as_graph(lambda x: (x @ w, tf.ones_like(x @ w)), x, shapes="batch")
    with running("MatMul"):
        first, second = graph(x), graph(x)
    for output in first:
        scribble_on(output)
    assert_equal([*second, *graph(x)], 1)


@pytest.mark.parametrize(
    ("first", "second"),
    [(("a", "w"), ("b", "w")), (("", "w"), ("b", "w")), (("ab", "c"), ("a", "bc"))],
    ids=["two_containers", "default_container", "equal_when_joined"],
)
def test_variables_are_known_by_container_and_name(first, second):
    with tf.Graph().as_default(), v1.Session() as session:
        y = x = v1.placeholder(tf.float32, [None, 16])
        for (container, name), factor in ((first, 2), (second, 3)):
            handle = tf.raw_ops.VarHandleOp(
                dtype=tf.float32, shape=[16, 16], container=container, shared_name=name
            )
            session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=factor * tf.eye(16)))
            y = y @ tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
        with running("MatMul"):
            assert_equal(session.run(y, {x: np.ones((8, 16))}), 6)
