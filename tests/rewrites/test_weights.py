"""Packed weights are never stale."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, kernel_calls
from tests.support.checks import peak_memory
from tests.support.graphs import as_graph, random, stock
from tests.support.rewrites import ids, watch, weight

X = tf.constant(random(3, 40))
ROW = tf.ones((1, 40))


def restore(w, tmp_path):
    path = tf.train.Checkpoint(w=weight(40, 40, seed=5)).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(w=w).read(path).assert_consumed()


UPDATES = {
    "assign": lambda w, _: w.assign(w * 3),
    "assign_add": lambda w, _: w.assign_add(tf.ones_like(w)),
    "assign_sub_in_a_graph": lambda w, _: tf.function(w.assign_sub)(tf.ones_like(w)),
    "one_element": lambda w, _: w[17, 23].assign(w[17, 23] + 5),
    "scatter": lambda w, _: w.scatter_add(tf.IndexedSlices(ROW, tf.constant([7]))),
    "scatter_nd": lambda w, _: w.scatter_nd_add([[7]], ROW),
    "gradient_descent": lambda w, _: tf.raw_ops.ResourceApplyGradientDescent(
        var=w.handle, alpha=0.5, delta=tf.ones_like(w)
    ),
    "xla": lambda w, _: tf.function(lambda: w.assign_add(w), jit_compile=True)(),
    "checkpoint": restore,
}


@pytest.mark.parametrize("update", UPDATES)
def test_every_way_to_write_a_variable(update, tmp_path):
    w = weight(40, 40)

    def model(x):
        # Packed as it is, packed after arithmetic, and read in a loop.
        x = tf.matmul(x @ w, w * 2, transpose_b=True)
        count = tf.shape(x)[0]
        return tf.while_loop(lambda i, x: i < count, lambda i, x: (i + 1, x @ w), (1, x))[1]

    graph = as_graph(model, X, shapes="batch")
    for _ in range(3):
        value = np.float64(w.numpy())
        with kernel_calls() as calls:
            for _ in range(2):
                assert_close(graph(X), np.float64(X) @ value @ (2 * value.T) @ value @ value)
        assert calls["_ZentfMatMul"] == 8
        UPDATES[update](w, tmp_path)


def test_weights_are_derived_once():
    w = weight(40, 40)
    graph = as_graph(lambda x: x @ tf.tanh(w), X)
    derived = []
    for call in range(5):
        if call == 3:
            w.assign(w * 2)
        with kernel_calls() as calls:
            graph(X)
        derived.append(calls["_ZentfElementwise"])
    assert derived == [1, 0, 0, 1, 0]


def test_a_new_batch_size_needs_no_new_pass_or_weights():
    w = weight(40, 40)
    graph = as_graph(lambda x: x @ tf.tanh(w), X, shapes="batch")
    graph(X)
    with kernel_calls() as calls:
        outcome = watch(lambda: [graph(random(size, 40)) for size in range(1, 41)])
    assert (outcome.steps, outcome.regions, calls["_ZentfElementwise"]) == ({}, 40, 0)
    assert_close(outcome.outputs[-1], random(40, 40) @ np.tanh(np.float64(w.numpy())))


def test_layers_that_share_a_weight_do_not_share_what_differs():
    w = weight(40, 40)
    layers = [
        lambda x: tf.nn.relu(x * 9 @ w),
        lambda x: tf.nn.relu6(x * 9 @ w),
        lambda x: tf.matmul(x, w, transpose_b=True),
        lambda x: x @ (w + 1),
        lambda x: x @ (w + 2),
        lambda x: tf.nn.conv2d(x[None, None], w[None, None], 1, "SAME"),
    ]
    graphs = [as_graph(layer, X) for layer in layers]
    for graph, layer in [*zip(graphs, layers, strict=True)] * 2:
        with kernel_calls() as calls:
            assert_close(graph(X), layer(X))
        assert calls["_ZentfRegion"] == 1


@pytest.mark.two_threads
def test_functions_share_one_packed_copy():
    w, x = tf.Variable(tf.ones((2048, 2048))), tf.ones((2, 2048))  # 16 MiB
    graphs = [as_graph(lambda x, i=i: x @ w + i, x) for i in range(4)]
    graphs[0](x)
    with peak_memory() as peak, kernel_calls() as calls:
        for i, graph in enumerate(graphs):
            assert_close(graph(x), x * 2048 + i, 0)
    assert calls["_ZentfMatMul"] == 4
    assert peak.mebibytes < 12


def test_a_write_between_two_reads_in_one_graph():
    w = tf.Variable(tf.eye(40))

    @tf.function
    def model(x):
        before = x @ w
        w.assign_add(tf.eye(40))
        return before, x @ w

    for scale in (1, 2, 3):
        with kernel_calls() as calls:
            assert_close(model(X), (X * scale, X * (scale + 1)))
        assert calls["_ZentfMatMul"] == 2


def test_a_table_follows_updates():
    table, rows = weight(9, 4), ids(5, below=9)
    graph = as_graph(lambda rows: tf.gather(table, rows), rows)
    for _ in range(3):
        with kernel_calls() as calls:
            before = graph(rows)
        assert calls["_ZentfEmbedding"] == 1
        expected = table.numpy()[rows]
        table.scatter_add(tf.IndexedSlices(tf.ones((5, 4)), rows))
        assert_close(before, expected, 0)


def test_one_function_with_many_variables():
    graph = tf.function(lambda x, w: x @ w)
    for seed in range(6):
        w = weight(40, 40, seed=seed)  # Its buffer may well be where the last one's was.
        for _ in range(2):
            with kernel_calls() as calls:
                assert_close(graph(X, w), np.float64(X) @ w.numpy())
            assert calls["_ZentfMatMul"] == 1
        del w


def test_callers_that_meet_a_cold_graph_at_once():
    w, start = weight(40, 40), threading.Barrier(8)
    graph = as_graph(lambda x: tf.tanh(x @ (w * 0.1)), X, shapes="batch").get_concrete_function()

    def call(size):
        x = tf.fill((size, 40), float(size))
        start.wait()
        return x, [graph(x) for _ in range(25)]

    with ThreadPoolExecutor(8) as callers, kernel_calls() as calls:
        for x, results in callers.map(call, range(1, 9)):
            assert_close(results, [np.tanh(np.float64(x) @ w.numpy() * 0.1)] * 25)
    assert calls["_ZentfMatMul"] == 200


def model_of(seed):
    keras.utils.set_random_seed(seed)
    layers = [
        keras.layers.Dense(16, "tanh"),
        keras.layers.BatchNormalization(),
        keras.layers.Dense(1),
    ]
    return keras.Sequential([keras.Input([40]), *layers])


def test_set_weights_and_swapping_models():
    for seed in range(2):
        model = model_of(seed)
        for _ in range(2):
            with kernel_calls() as calls:
                assert_close(model.predict_on_batch(X), model(X))
            assert calls["_ZentfMatMul"] == 2
            model.set_weights([w + 0.1 for w in model.get_weights()])
        del model
        gc.collect()


def test_fit_follows_stocks_loss_curve():
    x, y = random(32, 40), random(32, 1)

    def train():
        model = model_of(0)
        model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "mse")
        data = {"batch_size": 16, "validation_data": (x, y), "shuffle": False, "verbose": 0}
        return {k: np.float32(v) for k, v in model.fit(x, y, epochs=5, **data).history.items()}

    with stock():
        expected = train()
    with kernel_calls() as calls:
        assert_close(train(), expected, 1e-4)
    assert calls["_ZentfMatMul"] > 0
    assert expected["loss"][-1] < expected["loss"][0] / 2
