"""Lookups, their pooling and their concatenation are one step, which never copies a table."""

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf

from tests.support.checks import kernel_calls, peak_memory
from tests.support.frontends import each_keras
from tests.support.graphs import random
from tests.support.rewrites import check, check_layer, ids, weight

GATHERS = {
    "resource": tf.nn.embedding_lookup,
    "read": lambda table, ids: tf.gather(tf.convert_to_tensor(table), ids),
}
POOLS = {
    "rows": lambda rows: rows,
    "sum": lambda rows: tf.reduce_sum(rows, 1),
    "mean": lambda rows: tf.reduce_mean(rows, 1, keepdims=True),
    "flat": lambda rows: tf.reshape(rows, [-1, 4 * 19]),
}


@pytest.mark.parametrize(("gather", "dtype"), [("resource", np.int32), ("read", np.int64)])
@pytest.mark.parametrize("pool", POOLS)
def test_lookup_and_pooling(gather, dtype, pool):
    def look_up(table, ids):
        return POOLS[pool](GATHERS[gather](table, ids))

    check(look_up, weight(50, 19), ids(3, 4, below=50, dtype=dtype)).assert_fused(Embedding=1)


@pytest.mark.parametrize(
    "reduce", [lambda rows: tf.reduce_max(rows, 1), lambda rows: tf.reduce_sum(rows, 0)]
)
def test_other_reductions_are_not_taken_for_pooling(reduce):
    outcome = check(
        lambda table, ids: reduce(tf.gather(table, ids)), weight(50, 8), ids(3, 4, below=50)
    )
    outcome.assert_fused(Embedding=1, Reduce=1)


@pytest.mark.parametrize(
    "join", [lambda parts: tf.concat(parts, -1), lambda parts: tf.stack(parts, 1)]
)
@pytest.mark.parametrize("gather", GATHERS)
def test_many_tables_write_into_one_output(join, gather):
    def model(dense, bags, *tables):
        pooled = [
            tf.reduce_sum(GATHERS[gather](table, bags[:, i]), 1) for i, table in enumerate(tables)
        ]
        return join([dense, *pooled])

    tables = [weight(20 + i, 8) for i in range(18)]
    check(model, random(3, 8), ids(3, 18, 2, below=20), *tables).assert_fused(Embedding=1)


@each_keras
def test_embedding_layers(keras):
    layers = keras.layers
    fields = [keras.Input([1], dtype="int32") for _ in range(3)]
    rows = [layers.Embedding(9, 4)(field) for field in fields]
    model = keras.Model(fields, layers.Concatenate()([layers.Flatten()(row) for row in rows]))
    args = [ids(5, 1, below=9, seed=seed) for seed in range(3)]
    check_layer(model, *args, call=lambda model, *x: model(list(x))).assert_fused(Embedding=1)


def test_negative_ids_wrap_as_in_keras():
    outcome = check_layer(keras3.layers.Embedding(9, 4), np.int32([[-1, -9, 3]]))
    outcome.assert_fused(Embedding=1)
    assert "Integer" not in dict(outcome.ran)


# Row 1 is empty.
INDICES = np.int64([[0, 0], [0, 2], [2, 1], [3, 0], [3, 1], [3, 2]])


def sparse_lookup(function, combiner, weighted, **options):
    def look_up(table, indices, values, weights):
        sparse_ids = tf.SparseTensor(indices, values, [5, 3])
        sparse_weights = tf.SparseTensor(indices, weights, [5, 3]) if weighted else None
        return function(table, sparse_ids, sparse_weights, combiner=combiner, **options)

    return look_up


def test_ragged_lookup():
    def look_up(table, values, rows):
        ragged = tf.RaggedTensor.from_value_rowids(values, rows, validate=False)
        return tf.nn.embedding_lookup_sparse(table, ragged, None, "mean")

    outcome = check(look_up, weight(50, 8), ids(6, below=50), INDICES[:, 0])
    assert outcome.steps == {"Embedding": 1}


def test_distinct_ids_that_others_see_stay_distinct():
    def look_up(table, values):
        distinct, places = tf.unique(values)
        return tf.gather(tf.gather(table, distinct), places), distinct

    assert "Embedding" in check(look_up, weight(9, 4), np.int32([3, 1, 3, 3])).steps


def test_ids_that_arrive_as_floats_leave_tensorflow_nothing():
    def fields(table, values):
        ids = [tf.cast(values[:, field], tf.int32) for field in range(3)]
        return tf.concat([tf.gather(table, each) for each in ids], 1)

    table, values = weight(9, 4), np.float32([[3, 1.9, -0.9], [8, 0, 2.5]])
    outcome = check(fields, table, values)
    outcome.assert_fused(Embedding=1)
    assert "Cast" in dict(outcome.ran)
    for bad in (np.nan, np.inf, 3e9):
        with pytest.raises(tf.errors.InvalidArgumentError):
            check(fields, table, values + np.float32(bad), expected=0)


LOOKUPS = {
    "resource": lambda table, values: tf.gather(table, values),
    "read": lambda table, values: GATHERS["read"](table, values),
    "cast": lambda table, values: tf.gather(tf.cast(table, tf.bfloat16), values),
    "sparse": lambda table, values: sparse_lookup(tf.nn.embedding_lookup_sparse, "mean", True)(
        table, INDICES, values, tf.ones(6)
    ),
    "safe": lambda table, values: sparse_lookup(tf.nn.safe_embedding_lookup_sparse, "sum", False)(
        table, INDICES, values, None
    ),
}


@pytest.fixture(scope="module")
def large_table():
    return tf.Variable(tf.ones((1 << 18, 64)))  # 64 MiB


@pytest.mark.parametrize("kind", LOOKUPS)
def test_tables_are_never_copied(large_table, kind):
    if kind not in ("read", "cast"):
        tf.gather(large_table, [0])  # After this, TensorFlow copies the variable at every read.
    graph = tf.function(lambda values: LOOKUPS[kind](large_table, values), autograph=False)
    values = tf.constant(ids(6, below=1 << 18, dtype=np.int64))
    graph.get_concrete_function(values)
    with peak_memory() as peak, kernel_calls() as calls:
        graph(values), graph(values)
    assert peak.mebibytes < 32
    assert calls["_ZentfEmbedding"] > 0
    tf.raw_ops.DisableCopyOnRead(resource=large_table.handle)
