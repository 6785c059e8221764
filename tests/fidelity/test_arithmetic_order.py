"""Arithmetic is done as it is written, so what cancels on stock cancels, and nothing overflows."""

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import assert_equal, conv, result_of, variable
from tests.support import assert_close
from tests.support.graphs import grappler_without, random, run_stock

CHANNELS = 16
EYE = np.eye(CHANNELS)

# Each passes its input on unchanged, to a formula that becomes its epilogue.
LAYERS = {
    "dense": ("MatMul", (8,), EYE, tf.matmul),
    "one_row": ("MatMul", (1,), EYE, tf.matmul),
    "conv": ("Conv", (1, 4, 4), EYE[None, None], conv),
    "depthwise": (
        "Conv",
        (1, 4, 4),
        np.pad(np.ones((1, 1, CHANNELS, 1)), [(1, 1), (1, 1), (0, 0), (0, 0)]),
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"),
    ),
    "pool": ("Pool", (1, 4, 4), 0, lambda x, _: tf.nn.max_pool2d(x, 2, 1, "SAME")),
    "none": ("Elementwise", (8,), 0, lambda x, _: tf.abs(x)),
}

# The formula, its input, its parameters and its result.
FORMULAS = {
    "centred": (lambda y, b, s: (y - b) * s, 1.7e9, (1.7e9, 1.1), 0),
    "centred_and_finite": (lambda y, b, s: (y - b) * s, 1e30, (1e30, 1e10), 0),
    "standardised": (lambda y, b, s: (y - b) / s, 1.7e9, (1.7e9, 0.7), 0),
    # A fused multiply-add would leave the product's rounding error.
    "scaled_then_shifted": (
        lambda y, s, b: y * s + b,
        1.7e9,
        (1.1, -np.float32(1.7e9) * np.float32(1.1)),
        0,
    ),
    "a_bias_that_absorbs": (lambda y, a, b: (y + a) - b, 1, (1e8, 1e8), 0),
    "divided_by_itself": (lambda y, s, b: y / s - b, 41, (41, 1), 0),
    # The reciprocal is too small for a normal float.
    "divided_by_a_giant": (lambda y, s, b: y / s - b, 2.0**127, (2.0**127, 0), 1),
}
CHAINS = {
    "two_biases": (lambda y, a, b: (y + a) + b, 1e8, (-1e8, 1), 1),
    "two_large_scales": (lambda y, a, b: y * a * b, 2.0**-100, (2.0**80, 2.0**80), 2.0**60),
    "two_small_scales": (lambda y, a, b: y * a * b, 2.0**100, (2.0**-80, 2.0**-80), 2.0**-60),
    "zero_before_two_scales": (lambda y, a, b: y * a * b, 0, (1e30, 1e30), 0),
}


def per_channel(value):
    return variable([value] * CHANNELS)


def check_after(layer, formula, value, parameters, expected):
    step, rows, w, apply = LAYERS[layer]

    def model(x, w, *parameters):
        return formula(apply(x, w), *parameters)

    x = np.full((*rows, CHANNELS), value, np.float32)
    assert_equal(result_of(model, x, variable(w), *map(per_channel, parameters), on=step), expected)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("case", FORMULAS)
def test_a_formula_after_a_layer(case, layer):
    check_after(layer, *FORMULAS[case])


@pytest.fixture
def no_regrouping():
    """TensorFlow itself regroups a chain of one op where it knows the sizes, unless told not to."""
    with grappler_without("arithmetic_optimization"):
        yield


@pytest.mark.usefixtures("no_regrouping")
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("case", CHAINS)
def test_a_chain_of_one_op_after_a_layer(case, layer):
    check_after(layer, *CHAINS[case])


@pytest.mark.parametrize("layer", LAYERS)
def test_a_residual_before_a_bias(layer):
    step, rows, w, apply = LAYERS[layer]

    def model(x, residual, w, bias):
        return (apply(x, w) + residual) + bias

    x = np.full((*rows, CHANNELS), 1e8, np.float32)
    assert_equal(result_of(model, x, -x, variable(w), per_channel(1), on=step), 1)


@pytest.mark.parametrize("layer", ["conv", "depthwise"])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_batch_norm_of_its_own_mean(layer, offset):
    step, rows, w, apply = LAYERS[layer]

    def model(x, w, *parameters):
        return tf.compat.v1.nn.fused_batch_norm(apply(x, w), *parameters, is_training=False)[0]

    x = np.full((*rows, CHANNELS), 1e8, np.float32)
    parameters = map(per_channel, (1, offset, 1e8, 0.01))
    y = result_of(model, x, variable(w), *parameters, on=step)
    np.testing.assert_allclose(y, offset, atol=1e-3)


def scores(q, k):
    return tf.matmul(q, k, transpose_b=True)


@pytest.mark.parametrize("constant", [True, False], ids=["constant", "fed"])
@pytest.mark.parametrize(
    ("logits", "exponents"),
    [
        (lambda q, k, s: scores(q * s, k), (100, 40, -120)),
        (lambda q, k, s: scores(q, k * s), (40, 100, -120)),
        (lambda q, k, s: scores(q, k) * s, (100, -120, 40)),
        (lambda q, k, s: scores(q, k) * s, (-120, 100, 40)),
        (lambda q, k, s: scores(q * s, k * s), (90, 90, -80)),
    ],
    ids=["query", "key", "scores_of_a_large_query", "scores_of_a_large_key", "both"],
)
def test_attention_is_scaled_where_the_model_scales_it(logits, exponents, constant):
    """A scale in any other place overflows or vanishes."""
    first, second, scale = (np.float32(2.0**exponent) for exponent in exponents)
    q, k, v = (random(2, 5, 8, seed=seed) for seed in range(3))
    # Away from 0, so that no input is too small for a normal float.
    q, k = ((x + np.sign(x)) * factor for x, factor in ((q, first), (k, second)))

    def model(q, k, v, s):
        return tf.nn.softmax(logits(q, k, scale if constant else s)) @ v

    expected = model(*map(tf.constant, (q, k, v, scale)))
    assert np.isfinite(expected).all()
    assert_close(result_of(model, q, k, v, scale, on="Region", shapes="batch"), expected)


@pytest.mark.parametrize("penalty", [-1e9, np.finfo(np.float32).min])
def test_a_mask_absorbs_the_scores_that_it_hides(penalty):
    """A query that may see nothing therefore weighs all keys alike."""
    q, k, v = (random(2, 5, 8, seed=seed) for seed in range(3))

    def model(q, k, v, mask):
        return tf.nn.softmax(scores(q, k) * 0.3 + mask) @ v

    mask = np.full((2, 5, 5), penalty, np.float32)
    y = result_of(model, q, k, v, mask, on="Attention", shapes="batch")
    assert_close(y, np.repeat(v.mean(1, keepdims=True), 5, 1))


COUNT = 1 << 20


def image_of(rows):
    return tf.reshape(rows, [1, 1024, 1024, 8])


# Each averages COUNT rows, given as ids into a table or as the rows themselves.
MEANS = {
    "bag": lambda table, ids, rows: tf.reduce_mean(tf.gather(table, ids[None]), 1),
    "summed_bag": lambda table, ids, rows: tf.reduce_sum(tf.gather(table, ids[None]), 1) / COUNT,
    "weighted_bag": lambda table, ids, rows: tf.reduce_mean(
        tf.gather(table, ids[None]) * (rows[None, :, :1] * 10), 1
    ),
    "sparse_mean": lambda table, ids, rows: tf.sparse.segment_mean(table, ids, ids),
    "sparse_sum": lambda table, ids, rows: tf.sparse.segment_sum(table, ids, ids) / COUNT,
    "sparse_sqrt_n": lambda table, ids, rows: tf.sparse.segment_sqrt_n(table, ids, ids) / 1024,
    "segment_sum": lambda table, ids, rows: tf.math.segment_sum(rows, ids) / COUNT,
    "columns": lambda table, ids, rows: tf.reduce_mean(rows @ tf.eye(8), 0),
    "everything": lambda table, ids, rows: tf.reduce_mean(rows @ tf.eye(8)),
    "global_average": lambda table, ids, rows: tf.reduce_mean(image_of(rows @ tf.eye(8)), [1, 2]),
    "pool": lambda table, ids, rows: tf.nn.avg_pool2d(image_of(rows), 1024, 1, "VALID"),
}


@pytest.mark.parametrize("case", MEANS)
def test_a_long_sum_drifts_no_more_than_stocks(case):
    table = variable(np.full((10, 8), 0.1))
    args = np.zeros(COUNT, np.int32), np.full((COUNT, 8), 0.1, np.float32)

    def model(ids, rows):
        return MEANS[case](table, ids, rows)

    allowed = max(1e-4, 2 * np.abs(run_stock(model, *args, shapes="batch") - 0.1).max())
    y = result_of(model, *args, on="Region", shapes="batch")
    np.testing.assert_allclose(y, 0.1, rtol=0, atol=allowed)


@pytest.mark.parametrize("pool", [tf.nn.avg_pool1d, tf.nn.max_pool1d])
@pytest.mark.parametrize(
    ("shape", "window", "padding"), [((2, 8192, 32), 8192, "VALID"), ((1, 2000, 16), 512, "SAME")]
)
def test_wide_pooling(pool, shape, window, padding):
    x = random(*shape) + 1
    y = result_of(lambda x: pool(x, window, 1, padding), x, on="Pool", shapes="batch")
    assert_close(y, pool(np.float64(x), window, 1, padding), 2e-5)


@pytest.mark.parametrize("spike", [1e12, np.inf, np.nan])
def test_a_moving_average_forgets_what_has_left_its_window(spike):
    """A running sum would not."""
    x = np.ones((1, 2000, 16), np.float32)
    x[:, 700] = spike
    y = result_of(lambda x: tf.nn.avg_pool1d(x, 512, 1, "VALID"), x, on="Pool", shapes="batch")
    assert_equal(np.delete(y, range(700 - 511, 701), 1), 1)
    assert_close(y[:, 700], np.full((1, 16), spike / 512), 1e-4)
