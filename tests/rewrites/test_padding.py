"""Rows that cannot reach an output are not computed, and the answer is stock's in every case."""

import os
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close
from tests.support.caches import update
from tests.support.graphs import as_graph, random, stock
from tests.support.rewrites import ids, in_float64, watch, weight, work_in_products

WIDTH, HEADS, POSITIONS = 32, 2, 40


def prefixes(*lengths):
    return np.float32(np.arange(POSITIONS) < np.array(lengths)[:, None])


X, MASK = random(3, POSITIONS, WIDTH), prefixes(5, 16, 9)
ODD_MASKS = {
    "full": prefixes(40, 40, 40),
    "a row that is all padding": prefixes(0, 7, 3),
    "nothing but padding": prefixes(0, 0, 0),
    "padding on the left": MASK[:, ::-1],
    "holes": MASK * (np.arange(POSITIONS) % 3 != 0),
    "one token at the far end": MASK + (np.arange(POSITIONS) == 38),
    "fractions": MASK * 0.75,
}


def layer_weights(seed=0):
    shapes = [(WIDTH, WIDTH)] * 4 + [(WIDTH, 64), (64, WIDTH), (WIDTH,)]
    return [weight(*shape, seed=10 * seed + i) for i, shape in enumerate(shapes)]


def norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


def additive(depth):
    return lambda scores, mask: scores + (1 - mask[:, None, None]) * depth


def by_pairs(fill):
    """A padded query sees no key at all."""
    return lambda s, m: tf.where(m[:, None, None] * m[:, None, :, None] > 0, s, fill)


def causal(scores, mask):
    at = tf.range(tf.shape(scores)[-1])
    return additive(-1e9)(tf.where(at <= at[:, None], scores, -1e9), mask)


def attend(x, memory, mask, weights, hide):
    def heads(y, w):
        shape = [tf.shape(y)[0], -1, HEADS, WIDTH // HEADS]
        return tf.transpose(tf.reshape(y @ w, shape), [0, 2, 1, 3])

    q, k, v = heads(x, weights[0]), heads(memory, weights[1]), heads(memory, weights[2])
    mixed = tf.nn.softmax(hide(tf.matmul(q, k, transpose_b=True) / 4, mask)) @ v
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [tf.shape(x)[0], -1, WIDTH]) @ weights[3]


def encode(x, mask, weights, hide):
    for own in (weights[:7], weights[7:]):
        x = norm(x + attend(x, x, mask, own, hide))
        x = norm(x + tf.nn.gelu(x @ own[4]) @ own[5]) * own[6]
    return x


def masked_sum(x, mask):
    return tf.reduce_sum(x * mask[..., None], 1)


def last_token(x, mask):
    return tf.gather(x, tf.argmax(tf.cumsum(mask, 1), 1), axis=1, batch_dims=1)


POOLINGS = {
    "masked sum": masked_sum,
    "masked mean": lambda x, m: masked_sum(x, m) / tf.reduce_sum(m, 1, keepdims=True),
    "product with the mask": lambda x, m: m[:, None] @ x,
    "masked maximum": lambda x, m: tf.reduce_max(tf.where(m[..., None] > 0, x, -9), 1),
    "first token": lambda x, m: x[:, 0],
    "first two tokens": lambda x, m: x[:, :2, :],
    "last token": last_token,
    "both": lambda x, m: x[:, 0] + masked_sum(x, m),
}


class Encoder:
    def __init__(self, pool=masked_sum, hide=None, shapes=([None, None, WIDTH], [None, None])):
        self.weights = layer_weights(0) + layer_weights(1)
        self.function = lambda x, m, *w: pool(encode(x, m, w, hide or additive(-1e9)), m)
        self.graph = as_graph(
            lambda x, m: self.function(x, m, *self.weights), X, MASK, shapes=shapes
        )

    def check(self, x=X, mask=MASK, reference=in_float64):
        outcome = watch(lambda: self.graph(x, np.float32(mask)))
        assert_close(outcome.outputs, reference(self.function, x, mask, *self.weights), 2e-5)
        return outcome

    def work(self, mask=MASK):
        return work_in_products(lambda: self.graph(X, mask))

    def spares_padding(self):
        return self.work() < 0.5 * self.work(ODD_MASKS["full"])


def eagerly(function, *args):
    """In float32, where a mask of -1e9 swallows the scores."""
    return function(*map(tf.convert_to_tensor, args))


@pytest.mark.parametrize("pooling", POOLINGS)
def test_each_way_of_pooling_spares_the_padding(pooling):
    encoder = Encoder(POOLINGS[pooling])
    outcome = encoder.check()
    assert (outcome.regions, outcome.steps["Attention"], outcome.left) == (1, 2, {})
    assert encoder.spares_padding()
    for mask in ODD_MASKS.values():
        encoder.check(mask=mask, reference=eagerly)
    encoder.check(X[:, :1], MASK[:, :1])


@pytest.mark.parametrize(
    "hide", [additive(-1e4), by_pairs(-1e9), causal], ids=["-10000", "pairs", "causal"]
)
@pytest.mark.parametrize("shapes", ["static", "batch"])
def test_each_kind_of_mask(hide, shapes):
    encoder = Encoder(hide=hide, shapes=shapes)
    encoder.check()
    assert encoder.spares_padding()
    for mask in ODD_MASKS.values():
        encoder.check(mask=mask, reference=eagerly)


def test_the_last_position_spares_padding_on_the_left():
    encoder, mask = Encoder(lambda x, m: x[:, -1:], causal), ODD_MASKS["padding on the left"].copy()
    encoder.check(mask=mask, reference=eagerly)
    assert encoder.work(mask) < 0.5 * encoder.work(ODD_MASKS["full"])


def test_the_first_token_spares_most_of_the_last_layer_even_without_a_mask():
    def work(pool):
        encoder = Encoder(pool, hide=lambda scores, mask: scores)
        encoder.check()
        return encoder.work()

    assert work(lambda x, m: x[:, 0]) < 0.7 * work(lambda x, m: tf.reduce_sum(x, 1))


@pytest.mark.parametrize(
    "pool",
    [
        lambda x, m: x,
        lambda x, m: [masked_sum(x, m), x],
        lambda x, m: tf.reduce_mean(x, 1),
        lambda x, m: 1 / (x * m[..., None]),  # It shows the signs of the zeros.
        lambda x, m: masked_sum(tf.cumsum(x, 1, reverse=True), m),
        lambda x, m: masked_sum(x, m * tf.sigmoid(x[..., 0])),
    ],
    ids=["returned", "also returned", "plain mean", "signs", "mixed", "mask from the rows"],
)
def test_padding_that_matters_is_computed(pool):
    encoder = Encoder(pool)
    outcome = watch(lambda: encoder.graph(X, MASK))
    expected = eagerly(encoder.function, X, MASK, *encoder.weights)
    for actual, wanted in zip(*map(tf.nest.flatten, (outcome.outputs, expected)), strict=True):
        np.testing.assert_allclose(np.arctan(actual), np.arctan(wanted), atol=2e-3)
    assert not outcome.runs["PackRows"]


@pytest.mark.parametrize("depth", [-3, -130])
def test_a_mask_that_only_lowers_a_score_leaves_its_key_in(depth):
    encoder = Encoder(hide=additive(depth))
    x = X * np.float32(np.where(MASK, 1, 300))[..., None]  # Padded keys then outscore the mask.
    outcome = watch(lambda: encoder.graph(x, MASK))
    assert_close(outcome.outputs, in_float64(encoder.function, x, MASK, *encoder.weights), 1e-3)


@pytest.mark.parametrize("pooling", ["masked sum", "first token", "masked maximum"])
@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e38])
def test_a_padded_row_that_is_not_finite_spoils_its_text_as_in_stock(pooling, poison):
    encoder, x = Encoder(POOLINGS[pooling]), X.copy()
    x[1, 30] = poison
    outputs = encoder.check(x, reference=eagerly).outputs
    assert np.isnan(outputs[1]).all() and np.isfinite(outputs[::2]).all()


def test_a_padded_query_without_any_key_spoils_its_text_as_in_stock():
    outputs = Encoder(hide=by_pairs(-np.inf)).check(mask=prefixes(40, 7, 9)).outputs
    assert np.isfinite(outputs[0]).all() and np.isnan(outputs[1:]).all()


@pytest.mark.parametrize("index", [0, 1, 2, 5, 6, 8, 13])
def test_a_weight_that_turns_to_nan_is_followed(index):
    encoder, empty = Encoder(), ODD_MASKS["nothing but padding"]
    assert not encoder.check(mask=empty).outputs.any()
    values = encoder.weights[index].numpy()
    values.flat[3] = np.nan
    encoder.weights[index].assign(values)
    assert np.isnan(encoder.check(mask=empty, reference=eagerly).outputs).any()


def test_a_failed_proof_is_tried_again_later():
    encoder, x = Encoder(), X.copy()
    x[1, 30] = np.nan
    encoder.graph(x, MASK)
    assert not encoder.spares_padding()
    for _ in range(40):
        encoder.graph(X, MASK)
    assert encoder.spares_padding()


def test_other_sizes_than_the_masks_broadcast_or_fail_as_in_stock():
    encoder = Encoder()
    encoder.check(mask=MASK[:1])
    for x, mask in ((X, MASK[:2]), (X, MASK[:, :30]), (X[:, :1], MASK)):
        with pytest.raises(tf.errors.InvalidArgumentError):
            encoder.graph(x, mask)


def test_a_reshape_into_windows_does_not_keep_its_rows():
    weights = layer_weights(0) + layer_weights(1)

    def function(x, mask, *w):
        y = encode(x, tf.ones_like(x[..., 0]), w, lambda scores, mask: scores)
        return masked_sum(encode(tf.reshape(y, [-1, 8, WIDTH]), mask, w, additive(-1e9)), mask)

    inputs = X, np.float32(np.arange(8) <= np.arange(15)[:, None] % 4)
    graph = as_graph(
        lambda *xs: function(*xs, *weights), *inputs, shapes=[[None, None, WIDTH], [None, 8]]
    )
    outcome = watch(lambda: graph(*inputs))
    assert_close(outcome.outputs, in_float64(function, *inputs, *weights), 2e-5)
    assert outcome.runs["Attention"] == 4 and outcome.runs["PackRows"]


def hugging_face_bert():
    with mock.patch.dict(os.environ):  # transformers sets TF_USE_LEGACY_KERAS.
        hf = pytest.importorskip("transformers")
        model = hf.TFBertModel(hf.BertConfig(50, 64, 2, 2, 128))
    model.build_in_name_scope()
    return lambda tokens, mask: model(tokens, mask).pooler_output


def keras_hub_bert():
    keras_hub = pytest.importorskip("keras_hub", reason="it needs Python 3.11")
    model = keras_hub.models.BertTextClassifier(keras_hub.models.BertBackbone(50, 2, 2, 64, 128), 3)
    return lambda tokens, mask: model(
        {"token_ids": tokens, "padding_mask": mask, "segment_ids": 0 * tokens}
    )


@pytest.mark.parametrize("make", [hugging_face_bert, keras_hub_bert])
def test_the_libraries_encoders_spare_their_padding(make):
    model, tokens = make(), np.int32(ids(3, POSITIONS, below=50))
    graph = as_graph(model, tokens, np.int32(MASK), shapes=[[None, None]] * 2)

    def work(mask):
        with stock():
            expected = model(tf.constant(tokens), tf.constant(mask, tf.int32))
        assert_close(graph(tokens, np.int32(mask)), expected, 2e-5)
        return work_in_products(lambda: graph(tokens, np.int32(mask)))

    assert work(MASK) < 0.5 * work(ODD_MASKS["full"])
    work(ODD_MASKS["a row that is all padding"])


def test_an_encoder_that_is_read_only_by_masked_cross_attention():
    weights, cross = layer_weights(0) + layer_weights(1), layer_weights(2)[:4]

    def function(x, mask, queries, *w):
        memory = encode(x, mask, w[:14], additive(-1e9))
        return attend(queries, memory, mask, w[14:], additive(-1e9))

    inputs = X, MASK, random(3, 6, WIDTH)
    graph = as_graph(lambda *xs: function(*xs, *weights, *cross), *inputs, shapes="batch")
    outcome = watch(lambda: graph(*inputs))
    assert_close(outcome.outputs, in_float64(function, *inputs, *weights, *cross), 2e-5)
    assert outcome.runs["PackRows"] and not outcome.runs["UnpackRows"]


@pytest.mark.parametrize("step", [1, 2])
def test_a_decoding_loop_spares_the_prompts_padding_only_if_it_fills_the_cache(step):
    """With a step of 2 the loop attends to positions that it has not written."""
    weights = layer_weights(0) + layer_weights(1) + layer_weights(2)[:2]

    def generate(x, start, *w):
        states = encode(x, tf.ones_like(x[..., 0]), w[:14], causal)

        def body(at, keys, values, token):
            keys, values = (update(cache, token, at) for cache in (keys, values))
            scores = tf.matmul(token, keys, transpose_b=True)
            weights = tf.nn.softmax(tf.where(tf.range(POSITIONS) <= at, scores, -1e9))
            return at + step, keys, values, tf.tanh(weights @ values)

        first = start, states @ w[14], states @ w[15], x[:, :1]
        return tf.while_loop(lambda at, *_: at < start + 6, body, first)[3]

    graph = as_graph(lambda *xs: generate(*xs, *weights), X, np.int32(5))
    outcome = watch(lambda: graph(X, np.int32(5)))
    assert_close(outcome.outputs, in_float64(generate, X, np.int32(5), *weights), 2e-5)
    assert outcome.runs["FindRows"] == step  # The second is of the run with every row.
