"""Every spelling of a dense layer becomes one product, with what follows it as its epilogue."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.frontends import each_keras
from tests.support.graphs import random
from tests.support.rewrites import check, check_layer, ids, weight

ACTIVATIONS = {
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "relu": tf.nn.relu,
    "relu6": lambda x: tf.nn.relu6(x * 8),
    "leaky_relu": lambda x: tf.nn.leaky_relu(x, 0.5),
    "steep_leaky_relu": lambda x: tf.nn.leaky_relu(x, 2.0),
    "elu": tf.nn.elu,
    "gelu": tf.nn.gelu,
    "gelu_erf": lambda x: 0.5 * x * (1 + tf.math.erf(x / 2**0.5)),
    "gelu_erfc": lambda x: 0.5 * x * tf.math.erfc(-x * 0.5**0.5),
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "swish": tf.nn.silu,
    "hard_swish": lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_after_each_kind_of_layer(activation):
    def layers(x, w, filter, bias):
        def finish(y):
            return ACTIVATIONS[activation](tf.nn.bias_add(y, bias))

        dense = finish(tf.reshape(x[0], [-1, 6]) @ w)
        batched = finish(tf.matmul(x[1], tf.stack([w, w * 2, -w])))
        conv = finish(tf.nn.conv2d(x, filter, 1, "SAME"))
        return dense, batched, conv

    args = random(2, 3, 4, 6), weight(6, 19), weight(3, 3, 6, 19), weight(19)
    outcome = check(layers, *args)
    assert (outcome.steps, outcome.left) == ({"MatMul": 2, "Conv": 1}, {})


@each_keras
@pytest.mark.parametrize(
    ("shape", "shapes"),
    [
        ((3, 8), "batch"),
        ((2, 3, 8), "static"),
        ((2, 3, 8), [[None, None, 8]]),
        ((2, 3, 4, 8), "batch"),
    ],
)
def test_dense_layer(keras, shape, shapes):
    layer = keras.layers.Dense(19, "gelu")
    check_layer(layer, random(*shape), shapes=shapes).assert_fused(MatMul=1)


@each_keras
@pytest.mark.parametrize("shapes", ["batch", "length"])
@pytest.mark.parametrize(
    ("equation", "shape", "output", "bias"),
    [("abc,cde->abde", (2, 3, 8), (4, 5), "de"), ("abcd,cde->abe", (2, 3, 4, 5), (8,), "e")],
)
def test_einsum_dense(keras, shapes, equation, shape, output, bias):
    layer = keras.layers.EinsumDense(equation, (None, *output), "relu", bias)
    shapes = [[None, None, *shape[2:]]] if shapes == "length" else shapes
    check_layer(layer, random(*shape), shapes=shapes).assert_fused(MatMul=1)


SPELLINGS = {
    "tensordot": lambda x, w: tf.tensordot(x, w, 1),
    "einsum": lambda x, w: tf.einsum("btc,cd->btd", x, w),
    "batched": lambda x, w: tf.matmul(x, w[None]),
    "gpt2": lambda x, w: tf.reshape(
        tf.reshape(x, [-1, 8]) @ w, [tf.shape(x)[0], tf.shape(x)[1], 8]
    ),
    "transposed": lambda x, w: tf.tensordot(x, tf.transpose(w), 1),
    "low_rank_update": lambda x, w: tf.tensordot(x, w + w[:, :2] @ w[:2], 1),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_bias_activation_and_residual_join_every_spelling(spelling):
    def layer(x, w, bias):
        return tf.tanh(SPELLINGS[spelling](x, w) + bias) + x

    outcome = check(layer, random(2, 3, 8), weight(8, 8), weight(8), shapes=[[None, None, 8]])
    assert (outcome.steps.keys(), outcome.regions) == ({"MatMul"}, 1)
    assert "Weights" in dict(outcome.ran)


def test_a_tied_embedding_as_the_head():
    def model(tokens, table):
        return tf.matmul(tf.gather(table, tokens), table, transpose_b=True)

    outcome = check(model, ids(2, 3, below=50), weight(50, 8), shapes="rank")
    outcome.assert_fused(Embedding=1, MatMul=1)


def test_products_of_one_input_run_as_one():
    def project(x, *weights):
        return [tf.nn.relu(x @ w) for w in weights]

    def joined(x, *weights):
        return tf.concat(project(x, *weights), -1)

    outcome = check(joined, random(2, 3, 8), weight(8, 4), weight(8, 19), weight(8, 1))
    outcome.assert_fused(MatMulGroup=1)


def test_a_product_that_needs_anothers_result_is_not_grouped():
    def gated(x, w, v):
        gate = tf.nn.softmax(x @ w)
        return (x @ v) * gate

    outcome = check(gated, random(3, 8), weight(8, 5), weight(8, 5, seed=2))
    outcome.assert_fused(MatMul=2, Softmax=1)


@pytest.mark.parametrize("addend", [(1, 3), (3, 1), (1,), (), (1, 1, 3), (2, 3, 3)])
def test_an_addend_need_not_be_a_bias(addend):
    outcome = check(
        lambda a, b, c: a @ b + c, random(3, 2), random(2, 3), random(*addend), shapes="rank"
    )
    assert outcome.regions == 1


def test_an_addend_may_enlarge_the_product_at_run_time():
    args = random(1, 2), weight(2, 3), random(4, 3)
    check(lambda a, b, c: tf.tanh(a @ b + c), *args).assert_fused(MatMul=1)


def test_relu_keeps_nan_at_every_position():
    special = np.resize(np.float32([np.nan, -1, np.inf, -np.inf]), 41)
    addend = np.stack([special[i : i + 37] for i in range(4)])

    def layer(x, y, w, addend):
        return tf.nn.relu(x @ w + addend), tf.nn.relu6(y @ w + addend)

    expected = np.maximum(addend, 0), np.clip(addend, 0, 6)
    outcome = check(
        layer, random(4, 2), random(4, 2), tf.Variable(tf.zeros((2, 37))), addend, expected=expected
    )
    assert outcome.steps == {"MatMul": 2}


def test_a_value_with_another_reader_is_kept():
    def layer(x, w, bias):
        before = x @ w + bias
        return before, tf.nn.relu(before)

    check(layer, random(3, 4), weight(4, 5), weight(5)).assert_fused(MatMul=1, Elementwise=1)
