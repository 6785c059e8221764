"""Random graphs that have shown a fault, written out so that they outlive their seeds."""

import tensorflow as tf

from tests.support import assert_close, kernel_calls
from tests.support.graphs import random, run


def test_a_list_made_from_a_variable():
    """The broadcast changes nothing, so the loop's list is made from the variable itself."""
    table, items = tf.Variable(random(7, 9)), tf.Variable(random(2, 2, 9))

    def model(ids):
        rows = tf.reduce_max(tf.gather(table, ids), 1)
        sequence = tf.broadcast_to(items, tf.shape(tf.stack([rows, rows], 1)))
        first = tf.zeros_like(sequence[0])
        return tf.scan(lambda state, item: tf.tanh(state + item), sequence, first)

    ids = tf.constant([[3], [5]])
    actual, calls = run(model, ids, shapes="batch")
    assert calls["_ZentfLoop"] == 1
    assert_close(actual, model(ids))


def test_grappler_swaps_a_bias_for_a_constant():
    """The fused convolution then has a bias of one element."""
    filter, bias = tf.Variable(random(1, 1, 6, 17)), tf.Variable(random(17))

    def model(x):
        y = tf.nn.bias_add(tf.nn.conv2d(x, filter, 1, "VALID"), bias) + tf.constant([0.97])
        return y * tf.sigmoid(y)

    x = random(2, 9, 9, 6)
    actual, calls = run(model, x)
    assert calls["_ZentfConv"] == 1
    assert_close(actual, model(x))


def test_grappler_swaps_a_bias_for_a_constant_after_no_layer():
    weights, bias = tf.Variable(random(3, 17)), tf.Variable(random(17))

    def model(x):
        return tf.nn.bias_add(tf.tanh(x @ weights), bias) + tf.constant([0.65])

    x = random(2, 3, 4, 3)
    actual, calls = run(model, x)
    assert calls["_ZentfMatMul"] == 1
    assert_close(actual, model(x))


def test_parts_of_a_concatenation_that_disagree_only_as_declared():
    """We know the encoding's size from a constant, which TensorFlow does not follow."""
    weights, head = tf.Variable(random(71, 3)), tf.Variable(random(3, 2))

    def model(x, ids):
        rows = tf.RaggedTensor.from_row_splits(
            ids, tf.range(10, dtype=tf.int64) * 2, validate=False
        )
        hot = tf.math.bincount(rows, minlength=70, maxlength=70, dtype=tf.float32, axis=-1)
        return tf.concat([hot, x], 1) @ weights @ head

    x, ids = tf.constant(random(9, 1)), tf.range(18)
    specs = tf.TensorSpec([1, 1]), tf.TensorSpec([None], tf.int32)
    graph = tf.function(model, autograph=False).get_concrete_function(*specs)
    with kernel_calls() as calls:
        actual = graph._call_flat([x, ids], graph.captured_inputs)
    assert calls["_ZentfRegion"] == 1
    assert_close(actual, model(x, ids))
