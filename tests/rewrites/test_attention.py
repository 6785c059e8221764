"""Attention is one step, with its transposes, masks, repeated heads and cache."""

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.support.checks import peak_memory
from tests.support.frontends import each_keras
from tests.support.graphs import random
from tests.support.rewrites import check, check_layer, ids, observe, weight

X, OTHER = random(2, 5, 12), random(2, 7, 12, seed=1)
SEQUENCE = [None, None, 12]
PADDING = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])


def assert_attends(outcome, **steps):
    """Arithmetic on masks, which are small, may be apart."""
    masks = [node for kind, node in outcome.ran if kind == "Elementwise"]
    assert len(masks) <= steps.pop("masks", 0), masks
    outcome.steps.pop("Elementwise", None)
    outcome.assert_fused(Attention=1, **steps)


def pair_mask(queries, keys):
    mask = ids(2, queries, keys, below=2).astype(bool)
    mask[1, 2] = False  # A query that may see nothing.
    return mask


@each_keras
@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("mask", ["none", "causal", "given", "both"])
def test_multi_head_attention(keras, dropout, mask):
    def call(layer, x, given):
        given = given if mask in ("given", "both") else None
        return layer(x, x, attention_mask=given, use_causal_mask=mask in ("causal", "both"))

    layer = keras.layers.MultiHeadAttention(3, 4, dropout=dropout)
    outcome = check_layer(layer, X, pair_mask(5, 5), call=call, shapes=[SEQUENCE, [None] * 3])
    # With dropout, Keras 3.12 casts the mask, and then scales that.
    masks = 0 if mask == "none" else 2 if dropout else 1
    assert_attends(outcome, MatMulGroup=1, MatMul=1, masks=masks)


@each_keras
@pytest.mark.parametrize("shapes", ["static", [SEQUENCE] * 2])
def test_cross_attention(keras, shapes):
    outcome = check_layer(keras.layers.MultiHeadAttention(3, 4, 6), X, OTHER, shapes=shapes)
    assert_attends(outcome, MatMulGroup=1, MatMul=2)


@each_keras
def test_a_padding_mask_from_an_embedding(keras):
    tokens = keras.Input([None], dtype="int32")
    x = keras.layers.Embedding(9, 12, mask_zero=True)(tokens)
    model = keras.Model(tokens, keras.layers.MultiHeadAttention(3, 4)(x, x, use_causal_mask=True))
    outcome = check_layer(model, (1 + ids(2, 5, below=8)) * PADDING, shapes="rank")
    assert_attends(outcome, Embedding=1, MatMulGroup=1, MatMul=1, masks=1)


@each_keras
def test_dot_product_attention_layer(keras):
    layer = keras.layers.Attention(use_scale=True)
    outcome = check_layer(
        layer, X, OTHER, call=lambda layer, *x: layer(list(x)), shapes=[SEQUENCE] * 2
    )
    assert_attends(outcome)


@pytest.mark.parametrize("key_heads", [1, 2])
@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_grouped_query_attention(key_heads, dropout):
    layer = keras3.layers.GroupQueryAttention(4, 6, key_heads, dropout)
    outcome = check_layer(
        layer, X, call=lambda layer, x: layer(x, x, use_causal_mask=True), shapes=[SEQUENCE]
    )
    assert_attends(outcome, MatMulGroup=1, MatMul=1, masks=1)
    assert not [node for _, node in outcome.ran if "Tile" in node]


def heads(x, count=3):
    return tf.transpose(tf.reshape(x, [tf.shape(x)[0], -1, count, 4]), [0, 2, 1, 3])


def merged(x):
    return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [tf.shape(x)[0], -1, 12])


def bert(q, k, v, padding):
    scores = tf.matmul(heads(q), heads(k), transpose_b=True) / 2
    scores += (1 - padding[:, None, None, :]) * -10000
    return merged(tf.nn.softmax(scores + 1e-9) @ heads(v))


def distilbert(q, k, v, padding):
    scores = tf.matmul(heads(q) * 0.5, heads(k), transpose_b=True)
    scores -= 1e30 * (1 - tf.reshape(padding, [tf.shape(q)[0], 1, 1, tf.shape(k)[1]]))
    return merged(tf.nn.softmax(scores + 1e-9) @ heads(v))


def gpt2(q, k, v, padding):
    scores = tf.matmul(heads(q), heads(k), transpose_b=True) * 0.5
    queries, keys = tf.shape(scores)[2], tf.shape(scores)[3]
    causal = tf.cast(tf.range(queries)[:, None] >= tf.range(keys) - keys + queries, q.dtype)
    causal = tf.reshape(causal, [1, 1, queries, keys])
    scores = scores * causal - 1e4 * (1 - causal) + (1 - padding[:, None, None, :]) * -10000
    return merged(tf.nn.softmax(scores + 1e-9) @ heads(v))


def bart(q, k, v, padding):
    """The heads are folded into the batch, and unfolded for the mask."""
    batch, length = tf.shape(q)[0], tf.shape(q)[1]
    q, k, v = (tf.reshape(heads(x), [batch * 3, -1, 4]) for x in (q * 0.5, k, v))
    scores = tf.reshape(tf.matmul(q, k, transpose_b=True), [batch, 3, length, length])
    scores += (1 - tf.tile(padding[:, None, None, :], [1, 1, tf.shape(padding)[1], 1])) * -1e8
    weights = tf.nn.softmax(tf.reshape(scores, [batch * 3, length, length]) + 1e-9)
    return merged(tf.reshape(weights @ v, [batch, 3, length, 4]))


def hub(q, k, v, padding):
    """As keras-hub's decoders: einsums, capped scores, and a mask that is a minimum of integers."""
    q, k, v = (tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1], 3, 4]) for x in (q, k, v))
    positions = tf.range(tf.cast(tf.shape(q)[1], q.dtype))
    causal = tf.cast(positions[:, None] >= positions, tf.int32)
    causal = tf.broadcast_to(causal[None], [tf.shape(q)[0], tf.shape(q)[1], tf.shape(q)[1]])
    mask = tf.minimum(tf.cast(padding[:, None] > 0, tf.int32), causal)
    scores = 30 * tf.tanh(tf.einsum("bquh,bkuh->buqk", q, k) * 0.5 / 30)
    scores += (1 - tf.cast(mask[:, None], q.dtype)) * -1e9
    return tf.einsum("buqk,bkuh->bquh", tf.nn.softmax(scores), v)


STYLES = [bert, distilbert, gpt2, bart, hub]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("shapes", ["static", [SEQUENCE, [None, None]]])
def test_styles(style, shapes):
    def layer(x, padding, *weights):
        return style(*(tf.tensordot(x, w, 1) for w in weights), padding)

    weights = [weight(12, 12, seed=seed) for seed in range(3)]
    outcome = check(layer, X, np.float32(PADDING), *weights, shapes=shapes)
    assert_attends(outcome, MatMulGroup=1, masks=3)


def test_groups_of_heads_on_an_axis_of_their_own():
    def gemma(q, k, v):
        weights = tf.nn.softmax(tf.einsum("btkgh,bskh->bkgts", q, k))
        return tf.einsum("bkgts,bskh->btkgh", weights, v)

    args = random(2, 5, 2, 3, 4), random(2, 7, 2, 4), random(2, 7, 2, 6)
    assert_attends(check(gemma, *args))


def attend(q, k, v, mask=0):
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) + mask) @ v


@pytest.mark.parametrize("mask", [(7,), (5, 7), (2, 1, 1, 7), (1, 3, 5, 7), (2, 3, 5, 1)])
def test_additive_masks_broadcast(mask):
    args = random(2, 3, 5, 4), random(2, 3, 7, 4), random(2, 1, 7, 6), random(*mask)
    assert_attends(check(attend, *args, shapes="rank"))


def test_rows_masked_with_infinity_are_nan_alone():
    mask = np.where(pair_mask(5, 7), 0, -np.inf).astype(np.float32)
    outcome = check(attend, X, OTHER, OTHER, mask)
    assert_attends(outcome)
    assert np.isnan(outcome.outputs[1, 2]).all()


@pytest.mark.parametrize("past", [0, 9])
@pytest.mark.parametrize("returned", [False, True])
def test_a_cache_is_copied_only_for_another_reader(past, returned):
    def step(q, k, v, past_k, past_v):
        k, v = tf.concat([past_k, k], 2, name="keys"), tf.concat([past_v, v], 2, name="values")
        return (attend(q, k, v), k, v) if returned else attend(q, k, v)

    new = [random(2, 3, 1, 4, seed=seed) for seed in range(3)]
    old = [random(2, 3, past, 4, seed=seed) for seed in (3, 4)]
    outcome = check(step, *new, *old, shapes=[[None, 3, 1, 4]] * 3 + [[None, 3, None, 4]] * 2)
    assert_attends(outcome)
    assert (("Layout", "keys") in outcome.ran) == returned


NEAR_MISSES = {
    "weights_returned": lambda scores, v: (tf.nn.softmax(scores) @ v, tf.nn.softmax(scores)),
    "scores_returned": lambda scores, v: (tf.nn.softmax(scores) @ v, scores),
    "over_queries": lambda scores, v: tf.nn.softmax(scores, 1) @ v,
    "weights_transposed": lambda scores, v: tf.matmul(tf.nn.softmax(scores), v, transpose_a=True),
    "scores_centred": lambda scores, v: tf.nn.softmax(scores - tf.reduce_mean(scores, 1, True)) @ v,
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_near_misses(case):
    outcome = check(
        lambda q, k: NEAR_MISSES[case](tf.matmul(q, k, transpose_b=True), k), X, X * 0.3
    )
    assert outcome.steps["Softmax"] == 1
    assert "Attention" not in outcome.steps


def keras_style(keras, dropout):
    layer = keras.layers.MultiHeadAttention(1, 4, dropout=dropout)
    layer(X, X)
    return lambda x, padding: layer(x, x, use_causal_mask=True)


CAUSAL_LAYERS = {
    "keras": lambda: keras_style(keras3, 0),
    "keras_dropout": lambda: keras_style(keras3, 0.1),
    "tf_keras": lambda: keras_style(tf_keras, 0),
    "gpt2": lambda: lambda x, padding: gpt2(x, x, x, padding),
    "hub": lambda: lambda x, padding: hub(x, x, x, padding),
}


@pytest.mark.parametrize("style", CAUSAL_LAYERS)
@pytest.mark.two_threads
def test_memory_is_linear_in_the_length(style):
    layer = CAUSAL_LAYERS[style]()
    x, padding = random(1, 4096, 12), np.ones((1, 4096), np.float32)
    observe(layer, x[:, :8], padding[:, :8], shapes=[SEQUENCE, [None, None]])  # Starts TensorFlow.
    with peak_memory() as peak:
        outcome = observe(layer, x, padding, shapes=[SEQUENCE, [None, None]])
    assert outcome.steps["Attention"] == 1
    assert peak.mebibytes < 12, outcome.ran  # One byte for each pair of tokens would take 16.
    # Under a causal mask, later tokens make no difference.
    early = layer(tf.constant(x[:, :300]), tf.constant(padding[:, :300]))
    np.testing.assert_allclose(outcome.outputs[:, :300], early, atol=2e-5)
