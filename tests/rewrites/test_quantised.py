"""Keras's quantised layers keep their codes, and give the answers of their own graphs."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.support import assert_close
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, ids, observe, randomise, watch

pytestmark = pytest.mark.skipif(
    not hasattr(keras.quantizers, "Int4QuantizationConfig"),
    reason="older releases of Keras trace other graphs, which run but need not fuse",
)
each_mode = pytest.mark.parametrize("mode", ["int8", "int4"])

PRODUCTS = {
    "dense": (lambda: keras.layers.Dense(40, "relu"), (3, 300)),
    "odd_sizes": (lambda: keras.layers.Dense(7), (2, 5, 131)),
    "into_heads": (
        lambda: keras.layers.EinsumDense("abc,cde->abde", (None, 3, 8), bias_axes="de"),
        (2, 9, 160),
    ),
    "out_of_heads": (lambda: keras.layers.EinsumDense("abcd,cde->abe", (None, 24)), (2, 9, 5, 32)),
}


def quantised(layer, x, mode, **options):
    layer(x)
    randomise(layer).quantize(mode, **options)
    return layer


def check_eagerly(function, x, **options):
    return check(function, x, expected=function(tf.constant(x)), tolerance=2e-5, **options)


@each_mode
@pytest.mark.parametrize("case", PRODUCTS)
@pytest.mark.parametrize("shapes", ["batch", "static"])
def test_products_use_the_codes(mode, case, shapes):
    make, shape = PRODUCTS[case]
    x = random(*shape)
    outcome = check_eagerly(quantised(make(), x, mode), x, shapes=shapes)
    assert (outcome.regions, outcome.left) == (1, {})
    assert (outcome.runs["PackCodes"], outcome.steps["MatMul"]) == (1, 1), outcome.ran


def test_int4_with_one_scale_for_each_column():
    x, config = random(3, 70), keras.quantizers.Int4QuantizationConfig(block_size=None)
    outcome = check_eagerly(quantised(keras.layers.Dense(10), x, "int4", config=config), x)
    assert (outcome.regions, outcome.left, outcome.runs["PackCodes"]) == (1, {}, 1)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("order", ["in_order", "permuted"])
def test_gptq(bits, order):
    x, rng = random(3, 128), np.random.default_rng(0)
    # Built as a saved layer is loaded, which needs no calibration.
    layer = keras.layers.Dense(24, dtype=f"gptq/{bits}/32_from_float32")
    layer.build(x.shape)
    layer.is_gptq_calibrated = True
    layer.bias.assign(random(24))
    layer.quantized_kernel.assign(rng.integers(0, 256, layer.quantized_kernel.shape))
    layer.kernel_zero.assign(rng.integers(0, 2**bits, layer.kernel_zero.shape))
    layer.kernel_scale.assign(rng.uniform(0.01, 0.02, layer.kernel_scale.shape))
    groups = np.arange(128) // 32
    layer.g_idx.assign(rng.permutation(groups) if order == "permuted" else groups)
    outcome = check_eagerly(layer, x)
    assert (outcome.regions, outcome.left, outcome.runs["PackCodes"]) == (1, {}, 1)


@each_mode
def test_new_codes_and_scales_are_followed(mode):
    x = random(2, 64)
    layer = quantised(keras.layers.Dense(16), x, mode)
    graph = as_graph(layer, x)
    graph(x)
    for variable in layer.weights:
        if variable.name != "g_idx":
            variable.assign(np.roll(variable.numpy(), 1, -1))
            assert_close(graph(x), layer(x), 2e-5)


@each_mode
def test_a_row_with_nan_spoils_no_other(mode):
    x = random(6, 64)
    layer = quantised(keras.layers.Dense(16), x, mode)
    x[1, 3], x[2] = np.nan, 0
    outputs, expected = observe(layer, x).outputs, layer(x).numpy()
    assert np.isnan(outputs[1]).all()
    assert_close(np.delete(outputs, 1, 0), np.delete(expected, 1, 0), 2e-5)


@each_mode
@pytest.mark.parametrize("width", [16, 301])
@pytest.mark.parametrize(
    "pool", [lambda x: x, lambda x: tf.reduce_mean(x, 1)], ids=["rows", "bags"]
)
def test_tables_are_read_where_they_lie(mode, width, pool):
    tokens = ids(4, 6, below=50) - 10
    layer = quantised(keras.layers.Embedding(50, width), tokens, mode)
    outcome = check_eagerly(lambda x: pool(layer(x)), tokens)
    outcome.assert_fused(Embedding=1)


@each_mode
def test_an_id_outside_a_coded_table_is_an_error(mode):
    tokens = ids(2, 3, below=9)
    graph = as_graph(quantised(keras.layers.Embedding(9, 8), tokens, mode), tokens)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"is not in \[0, 9\)"):
        graph(tokens + 9)


def test_codes_that_are_fed_are_not_packed():
    codes = ids(8, 5, below=200, dtype=np.uint8)
    outcome = check(lambda x, w: x @ (tf.cast(w, x.dtype) * 0.5), random(3, 8), codes)
    assert (outcome.regions, outcome.runs["PackCodes"]) == (1, 0)


def test_scales_of_other_rows_are_not_taken_for_the_tables_own():
    table, scales = tf.Variable(ids(9, 4, below=100, dtype=np.int8)), tf.Variable(random(9, 1))

    def lookup(table, scales, rows):
        return tf.cast(tf.gather(table, rows), scales.dtype) * tf.gather(scales, 8 - rows)

    assert "Elementwise" in check(lookup, table, scales, ids(5, below=9)).steps


@pytest.mark.parametrize(("weights", "least", "most"), [("int8", 2e-3, 2e-2), ("int4", 3e-2, 0.12)])
def test_activations_in_int8_bear_outliers(weights, least, most):
    w, x = tf.Variable(random(256, 256, seed=1) / 16), random(9, 256)
    x[:, 7] *= 50
    result = zentf.compile(lambda x: x @ w, weights=weights, activations="int8")(x)
    exact = x @ w.numpy()
    assert least < np.linalg.norm(result - exact) / np.linalg.norm(exact) < most


@pytest.mark.parametrize("after_norm", [True, False])
def test_a_vocabularys_layer_keeps_its_accuracy(after_norm):
    norm, x = keras.layers.LayerNormalization(), random(3, 64)
    norm(x)
    norm.gamma.assign(np.where(np.arange(64) < 2, 100, 1))
    w = tf.Variable(random(64, 1024, seed=1) / norm.gamma.numpy()[:, None])

    def scores(x):
        return (norm(x) if after_norm else x * norm.gamma) @ w

    outcome = watch(lambda: zentf.compile(scores, weights="int4", activations="int8")(x))
    assert outcome.runs["Compress"] == after_norm
    assert_close(outcome.outputs, scores(x), 3e-2 if after_norm else 1e-3)


@pytest.mark.parametrize("reach", [8, 128])
@pytest.mark.parametrize("rows", [1, 2, 4, 9])
def test_codes_of_zero_hide_huge_features_and_infinities_keep_their_signs(reach, rows):
    codes = ids(4096, 300, below=2 * reach) - reach
    codes[0] = 0
    w, x = tf.Variable(codes.astype(np.int8)), np.abs(random(rows, 4096))
    graph = as_graph(lambda x: x @ (tf.cast(w, x.dtype) * 0.3), x)
    x[0, 0] = 1e12
    assert_close(graph(x), x.astype(float) @ codes * 0.3, 1e-5)
    x[0, 1] = np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(graph(x)[0], codes[1] * np.inf)


def test_small_coded_layers_are_spared_integer_activations():
    w, x = tf.Variable(np.eye(8, dtype=np.uint8)), np.float32([[1000] + [1] * 7])
    assert_close(zentf.compile(lambda x: x @ tf.cast(w, x.dtype), activations="int8")(x), x)


def test_a_tiny_row_before_a_vocabulary_gives_no_nan():
    norm, x, w = keras.layers.RMSNormalization(), random(3, 64), tf.Variable(random(64, 1024))
    norm(x)
    x[1] *= 1e-36
    outcome = watch(lambda: zentf.compile(lambda x: norm(x) @ w, activations="int8")(x))
    assert outcome.runs["Compress"] == 1
    assert np.abs(outcome.outputs[1]).max() < 1e-30


def test_the_best_of_a_row_with_infinity_are_those_of_floats():
    x, w = random(3, 256), tf.Variable(random(256, 2048))
    x[0, 0] = np.inf

    def best(x):
        scores = x @ w
        return tf.math.top_k(tf.where(scores > 0, scores, 0.0), 5).indices

    np.testing.assert_array_equal(zentf.compile(best, activations="int8")(x)[0], best(x)[0])


def test_a_gate_in_floats_is_done_before_a_product_with_odd_rows():
    gate, up, x = random(256, 512, seed=1), tf.Variable(random(256, 512, seed=2)), random(64, 256)
    gate[0, 0], x[5, 0] = np.inf, np.nan
    gate = tf.Variable(gate)

    def layer(x):
        return tf.nn.silu(x @ gate) * (x @ up)

    result = zentf.compile(layer, activations="int8")(x)
    assert_close(np.delete(result, 5, 0)[:, 1:], np.delete(layer(x), 5, 0)[:, 1:], 3e-2)


def test_a_table_whose_ids_are_a_variable_is_still_a_lookup():
    table, rows = tf.Variable(random(50, 4)), tf.Variable(ids(6, below=50))
    outcome = check(lambda x, table, rows: x * tf.gather(table, rows), random(6, 4), table, rows)
    assert outcome.steps["Embedding"] == 1
