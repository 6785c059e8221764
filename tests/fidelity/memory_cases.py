"""Run by test_memory.py in a fresh process, since pages kept from other tests would hide growth."""

import gc
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.fidelity.common import ON_STOCK, running
from tests.support import assert_close
from tests.support.checks import peak_memory
from tests.support.graphs import as_graph, random
from tests.support.rewrites import weight
from zentf import _library
from zentf._cli.timing import memory_mb

ROWS_IN_A_MEBIBYTE = 128
each_output = pytest.mark.parametrize("kept_rows", [1, 128], ids=["8KiB", "1MiB"])


@pytest.fixture(autouse=True)
def no_earlier_models():
    gc.collect()


def rows_for(mebibytes):
    """An input for which `bottleneck` has an activation of this size."""
    return tf.constant(random(mebibytes * ROWS_IN_A_MEBIBYTE, 8))


def bottleneck(kept_rows=1):
    w = weight(8, 2048)

    def model(x):
        y = tf.nn.relu(x @ w)
        return tf.reduce_max(y if kept_rows == 1 else tf.reshape(y, [-1, kept_rows, 2048]), 0)

    graph = as_graph(model, rows_for(1), shapes="batch")
    with running("MatMul"):
        assert_close(graph(rows_for(1)), model(rows_for(1)))
    return graph


@pytest.mark.parametrize(("cell", "backwards"), [("LSTM", False), ("GRU", True)])
def test_the_last_state_of_long_sequences(cell, backwards):
    layer, x = getattr(keras.layers, cell)(128, go_backwards=backwards), random(32, 4000, 8)
    layer.build(x.shape)
    graph = as_graph(layer, x, shapes=[[None, None, 8]])
    # Earlier steps have long been forgotten.
    expected = graph(x[:, :300] if backwards else x[:, -300:])
    with peak_memory() as peak, running("Loop"):
        assert_close(graph(x), expected, 1e-4)
    # The input takes 4, and its projections for all steps 190 or more.
    assert peak.mebibytes < 96


@each_output
def test_an_output_does_not_keep_a_giant_activation(kept_rows):
    graph, x = bottleneck(kept_rows), rows_for(1149)
    before = memory_mb("VmRSS")
    kept = [graph(x), *(graph(rows_for(1)) for _ in range(5))]
    assert memory_mb("VmRSS") - before < 1024 + len(kept)


@each_output
def test_many_outputs_take_little_more_than_their_size(kept_rows):
    graph, inputs = bottleneck(kept_rows), [rows_for(size) for size in range(4, 44)]
    expected = graph(inputs[0]).numpy()
    before = memory_mb("VmRSS")
    kept = [graph(x) for x in inputs]
    # The activations, each too large for the gap that the last one left, add up to 940.
    assert memory_mb("VmRSS") - before < 300
    assert_close(kept[0], expected, 0)


@each_output
def test_an_output_outlives_its_model_and_the_activations_do_not(kept_rows):
    x, before = rows_for(256), memory_mb("VmRSS")
    graph = bottleneck(kept_rows)
    kept = graph(x)
    expected = kept.numpy().copy()
    del graph
    gc.collect()
    assert memory_mb("VmRSS") - before < 64
    assert_close(kept, expected, 0)


def test_dropping_a_model_leaves_anothers_pages():
    graph, other, x = bottleneck(), bottleneck(), rows_for(128)

    def mebibytes_faulted_in():
        with peak_memory() as peak, running("MatMul"):
            graph(x)
        return peak.mebibytes

    graph(x)
    usual = mebibytes_faulted_in()
    del other
    gc.collect()
    assert mebibytes_faulted_in() < usual + 32


@pytest.mark.skipif(ON_STOCK, reason="there is no direct call")
def test_an_exception_just_after_a_direct_call_frees_its_results(monkeypatch):
    """That is where the handler of a signal runs, if the signal arrives during the call."""
    w, x = tf.Variable(tf.ones((8, 4096))), np.ones((512, 8), np.float32)
    library = _library.load()
    call, armed = library.zentf_private_call, []

    def call_and_be_interrupted(*arguments):
        status = call(*arguments)
        if armed:
            assert status == 0
            raise KeyboardInterrupt
        return status

    monkeypatch.setattr(library, "zentf_private_call", call_and_be_interrupted)
    model = zentf.compile(lambda x: x @ w)
    model(x), model(x)
    before = memory_mb("VmRSS")
    assert all(model(x)[-1, -1] == 8 for _ in range(20))
    armed.append(True)
    for _ in range(20):
        with pytest.raises(KeyboardInterrupt):
            model(x)
    assert memory_mb("VmRSS") - before < 64  # Each result has 8.


def test_outdated_weights_leave_every_trace():
    w, step = tf.Variable(tf.ones((3072, 3072))), tf.ones((3072, 3072))  # 36 MiB
    ways = [zentf.compile, lambda f: tf.function(f, autograph=False)]
    models = [way(lambda x: x @ w) for way in ways * 4]
    x = np.ones((1, 3072), np.float32)
    for value, model in enumerate(models, 2):
        w.assign_add(step)
        assert model(x)[0, 0] == model(x)[0, 0] == 3072 * value
        if value == 3:
            before = memory_mb("VmRSS")
    assert memory_mb("VmRSS") - before < 100


def test_threads_with_small_stacks_call_and_then_idle():
    taps, w = tf.Variable(tf.ones((3, 3, 32, 32))), tf.Variable(tf.ones((32, 512)))
    model = zentf.compile(lambda x: tf.nn.conv2d(x, taps, 1, "SAME") @ w)
    x, answers = np.ones((1, 32, 32, 32), np.float32), []
    model(x), model(x)
    called, release = threading.Semaphore(0), threading.Event()

    def serve():
        try:
            answers.append(float(model(x)[0, 9, 9, 0]))
        finally:
            called.release()
        release.wait()

    usual, before = threading.stack_size(64 << 10), memory_mb("VmRSS")
    for _ in range(60):
        threading.Thread(target=serve, daemon=True).start()
        called.acquire()
    growth = memory_mb("VmRSS") - before
    release.set()
    threading.stack_size(usual)
    assert answers == [9 * 32 * 32] * 60
    assert growth < 40  # A huge page each would be 120.
