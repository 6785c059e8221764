"""Keras's preprocessing runs in the region, and a dense layer on an encoding is a lookup."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from benchmarks.ranker import ranker
from tests.support.checks import assert_close
from tests.support.frontends import each_keras
from tests.support.graphs import random, run_stock
from tests.support.rewrites import check, check_layer, ids, observe, weight

layers = keras.layers


@pytest.mark.parametrize("mode", ["one_hot", "multi_hot", "count"])
@pytest.mark.parametrize("alone", [True, False])
def test_a_dense_layer_on_an_encoding(mode, alone):
    width = 1 if mode == "one_hot" else 4
    inputs = [keras.Input((3,)), keras.Input((width,), dtype="int64")]
    hot = layers.CategoryEncoding(70, mode)(inputs[1])
    joined = hot if alone else layers.concatenate([inputs[0], hot, inputs[0] * 2, hot])
    used = slice(1 if alone else 0, None)
    model = keras.Model(inputs[used], layers.Dense(9, "relu")(joined))
    args = random(5, 3), ids(5, width, below=4, dtype=np.int64) * 23
    outcome = check_layer(model, *args[used], call=lambda model, *x: model(list(x)))
    assert (outcome.steps["TallyProduct"], outcome.regions) == (1 if alone else 2, 1)
    assert "Tally" not in outcome.steps


def one_hot_product(table, values):
    return tf.one_hot(values, table.shape[0], dtype=table.dtype) @ table


def test_ids_out_of_range_give_zeros():
    check(one_hot_product, weight(70, 5), np.int32([[-1, 70], [3, 69]])).assert_fused(
        TallyProduct=1
    )


def test_an_infinite_weight_spoils_the_rows_that_do_not_pick_it():
    table = weight(70, 5)
    graph = tf.function(lambda values: one_hot_product(table, values))
    graph(tf.constant([3, 4]))
    table[3, 1].assign(np.inf)
    assert_close(graph(tf.constant([3, 4]))[:, 1], [np.inf, np.nan])


NEAR_MISSES = {
    "narrow": lambda table, values: one_hot_product(table[:9], values),
    "smoothed": lambda table, values: (
        tf.cast(tf.one_hot(values, 70, 0.75, 0.25), table.dtype) @ table
    ),
    "along_the_rows": lambda table, values: (
        tf.one_hot(values, 70, axis=0, dtype=table.dtype) @ table[:4]
    ),
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_near_misses(case):
    outcome = check(NEAR_MISSES[case], weight(70, 5), ids(4, below=9))
    assert (outcome.steps["Tally"], outcome.steps["MatMul"]) == (1, 1)


@each_keras
def test_discretization_and_normalization(keras):
    def features(x):
        buckets = keras.layers.Discretization([-1.0, 0.0, 0.5])(x)
        scaled = keras.layers.Normalization(mean=[1.0, 2.0], variance=[4.0, 0.5])(x)
        return tf.gather(table, buckets) * scaled[..., None]

    table, x = weight(4, 3), np.float32([[-1, 0], [np.nan, 0.4], [-9, np.inf]])
    outcome = check(features, x, expected=features(tf.constant(x)))
    assert (outcome.steps["Bucketize"], outcome.regions, outcome.left) == (1, 1, {})


def test_strings_and_hashing_leave_one_region():
    lookups = [layers.StringLookup(vocabulary=list("abc")), layers.Hashing(5), layers.Hashing(4)]
    tables, head = [weight(5, 3, seed=seed) for seed in range(3)], weight(9, 2)

    def model(words):
        rows = [
            tf.gather(t, each(words[:, i]))
            for i, (t, each) in enumerate(zip(tables, lookups, strict=True))
        ]
        return tf.tanh(tf.concat(rows, 1)) @ head

    words = np.array([["a", "b", "x"], ["y", "c", "z"]])
    assert check(model, words, expected=model(tf.constant(words))).regions == 1


@pytest.mark.parametrize("exported", [False, True])
def test_the_ranker_is_one_region(exported, tmp_path):
    model, inputs = ranker()
    arrays = inputs(np.random.default_rng(0), 9)
    expected = run_stock(lambda *x: model(list(x)), *arrays, shapes="batch")
    if exported:
        specs = [tf.TensorSpec((None, *x.shape[1:]), x.dtype) for x in arrays]
        holder = tf.Module()
        holder.weights = [weight.value for weight in model.weights]
        holder.serve = tf.function(lambda *x: model(list(x)), input_signature=specs)
        tf.saved_model.save(holder, tmp_path)
        loaded = tf.saved_model.load(tmp_path)
    outcome = observe(loaded.serve if exported else lambda *x: model(list(x)), *arrays)
    assert_close(outcome.outputs, expected)
    assert (outcome.regions, outcome.left, outcome.steps["TallyProduct"]) == (1, {}, 4)
    assert not {"FillEmptyRows", "Where"} & outcome.runs.keys()
