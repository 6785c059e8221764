"""An equal address does not prove equal weights, and another address need not mean new ones."""

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import ON_STOCK, assert_equal, conv, repeat, running, variable
from tests.support import assert_close
from tests.support.graphs import as_graph, random
from tests.support.rewrites import weight

v1 = tf.compat.v1
X = np.ones((8, 64), np.float32)
ROW = np.ones((1, 64), np.float32)

# Each keeps the weights in another form, and is exact on small integers.
LAYERS = {
    "dense": (lambda x, w: tf.nn.relu(x @ w), "MatMul"),
    "derived": (lambda x, w: x @ (w * 2 + 1), "MatMul"),
    "conv": (lambda x, w: conv(x[None, None], tf.reshape(w, [1, 1, 64, 64])), "Region"),
    "loop": (lambda x, w: repeat(tf.shape(x)[0] // 4, lambda h: h @ w, x), "Loop"),
}
each_layer = pytest.mark.parametrize(("layer", "step"), LAYERS.values(), ids=LAYERS)


def adoptable(*shape):
    """An array that TensorFlow wraps without a copy, because it is aligned."""
    room = np.zeros(np.prod(shape) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)


def assert_follows(graph, layer, step, w):
    """Twice, since the first call may only fill the cache."""
    expected = layer(tf.constant(X), tf.constant(w.numpy()))
    for _ in range(2):
        with running(step):
            assert_equal(graph(X), expected)


def feed(session, w, buffer):
    new = v1.placeholder(tf.float32, w.shape)
    session.run(w.assign(new, read_value=False), {new: buffer})


@pytest.mark.parametrize("again", [True, False], ids=["assigned_again", "only_refilled"])
@pytest.mark.parametrize(
    "assign", [feed, lambda session, w, buffer: w.load(buffer, session)], ids=["fed", "loaded"]
)
def test_a_buffer_that_a_session_adopts(assign, again):
    buffer = adoptable(64, 64)
    with tf.Graph().as_default(), v1.Session() as session:
        w, x = variable(buffer), v1.placeholder(tf.float32, [None, 64])
        y = tf.nn.relu(x @ w)
        for value in (1, 2, 3):
            buffer[:] = value
            if again or value == 1:
                assign(session, w, buffer)
            with running("MatMul"):
                product = session.run(y, {x: X})
            assert_equal(product, 64 * value if again else X @ session.run(w))


def from_numpy_function(w, buffer):
    as_graph(lambda: w.assign(tf.numpy_function(lambda: buffer, [], tf.float32)))()


def from_dlpack(w, buffer):
    w.assign(tf.experimental.dlpack.from_dlpack(buffer.__dlpack__()))


@each_layer
@pytest.mark.parametrize("again", [True, False], ids=["assigned_again", "only_refilled"])
@pytest.mark.parametrize("assign", [from_numpy_function, from_dlpack])
def test_a_buffer_that_a_variable_adopts(assign, again, layer, step):
    buffer = adoptable(64, 64)
    w = variable(buffer)
    graph = as_graph(lambda x: layer(x, w), X, shapes="batch")
    for value in (1, 2, 3):
        buffer[:] = value
        if again or value == 1:
            assign(w, buffer)
        assert_follows(graph, layer, step, w)


def test_one_dlpack_tensor_is_assigned_twice():
    buffer = adoptable(64, 64)
    w, tensor = variable(buffer), tf.experimental.dlpack.from_dlpack(buffer.__dlpack__())
    graph = as_graph(lambda x: x @ w, X)
    for value in (1, 2, 3):
        buffer[:] = value
        w.assign(tensor)
        with running("MatMul"):
            assert_equal(graph(X), 64 * value)


@pytest.mark.parametrize("place", [(0, 0), (301, 77), (511, 511)], ids=str)
def test_one_element_of_a_large_buffer_changes(place):
    """A sample of the contents would miss it."""
    buffer, x = adoptable(512, 512), np.ones((2, 512), np.float32)
    w = variable(buffer)
    graph = as_graph(lambda x: x @ w, x)
    for value in (0, 1, 2):
        buffer[place] = value
        from_dlpack(w, buffer)
        with running("MatMul"):
            assert_equal(graph(x), x @ buffer)


@each_layer
@pytest.mark.parametrize("in_function", [False, True], ids=["eager", "function"])
@pytest.mark.parametrize("op", ["InplaceAdd", "InplaceSub", "InplaceUpdate"])
def test_an_op_changes_weights_in_place(op, in_function, layer, step):
    w = variable(np.full((64, 64), 3))
    graph = as_graph(lambda x: layer(x, w), X, shapes="batch")

    def change(row):
        return getattr(tf.raw_ops, op)(x=w, i=row, v=ROW)

    change = tf.function(change, autograph=False) if in_function else change
    for row in (0, 37):
        assert_follows(graph, layer, step, w)
        change(tf.constant([row]))
    assert (w.numpy()[[0, 37]] != 3).all()
    assert_follows(graph, layer, step, w)


def test_the_tensor_that_was_assigned_changes_in_place():
    w, tensor = variable(np.zeros((64, 64))), tf.ones((64, 64)) * 2
    w.assign(tensor)
    graph = as_graph(lambda x: x @ w, X)
    for _ in range(3):
        assert_follows(graph, tf.matmul, "MatMul", w)
        tf.raw_ops.InplaceAdd(x=tensor, i=[5], v=ROW)


def test_a_bias_changes_in_place():
    w, bias = variable(np.eye(64)), variable(np.zeros(64))
    graph = as_graph(lambda x: x @ w + bias * 2, X)
    for _ in range(3):
        with running("MatMul"):
            assert_equal(graph(X), X + bias.numpy() * 2)
        tf.raw_ops.InplaceAdd(x=bias, i=[5], v=[1.0])


@pytest.mark.parametrize("sets", [2, 3])
@pytest.mark.parametrize(
    ("layer", "step", "x", "shape"),
    [(tf.matmul, "MatMul", (3, 40), (40, 40)), (conv, "Conv", (1, 7, 7, 32), (3, 3, 32, 32))],
    ids=["dense", "conv"],
)
def test_sets_of_weights_in_turn_are_each_derived_once(layer, step, x, shape, sets):
    x, weights = tf.constant(random(*x)), [weight(*shape, seed=seed) for seed in range(sets)]
    graph = tf.function(lambda x, w: layer(x, tf.tanh(w)), autograph=False)
    derived = []
    for w in weights * 6:
        with running(step) as calls:
            assert_close(graph(x, w), layer(x, tf.tanh(w)))
        derived.append(calls["_ZentfElementwise"])
    assert ON_STOCK or derived == [1] * sets + [0] * sets * 5


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
@pytest.mark.parametrize("op", ["InplaceAdd", "InplaceSub", "InplaceUpdate"])
def test_narrow_weights_change_in_place(op, dtype):
    def layer(x, w):
        return x @ (tf.cast(w, tf.float32) * 0.5)

    w = tf.Variable(np.full((64, 64), 3, dtype))
    graph = as_graph(lambda x: layer(x, w), X)
    assert_follows(graph, layer, "MatMul", w)
    getattr(tf.raw_ops, op)(x=w, i=[5], v=ROW.astype(dtype))
    assert w.numpy()[5, 0] == {"InplaceAdd": 4, "InplaceSub": 2, "InplaceUpdate": 1}[op]
    assert_follows(graph, layer, "MatMul", w)
