"""Run by test_memory.py in a fresh process, since pages kept from other tests would hide growth."""

import gc

import keras
import pytest
import tensorflow as tf

from tests.fidelity.common import running
from tests.support import assert_close
from tests.support.checks import peak_memory
from tests.support.graphs import as_graph, random
from tests.support.rewrites import weight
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
