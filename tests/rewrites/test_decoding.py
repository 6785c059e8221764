"""What a decoder is made of: a cache, rotary embeddings, a gate and the last position's scores."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from tests.support.checks import assert_close
from tests.support.graphs import random, run_stock
from tests.support.rewrites import check, in_float64, watch, weight

STEPS = np.int32(5)


def stacks(outcome):
    return sum(kind == "Pack" and "restack" in node for kind, node in outcome.ran)


def decode(count, cache, x, also=lambda cache: 0):
    """The cache is [batch, layers, positions, features]."""

    def body(i, cache, x):
        layers = []
        for layer in range(cache.shape[1]):
            layers.append(dynamic_update_slice(cache[:, layer], x[:, None], [0, i, 0]))
            x = tf.tanh(x + tf.reduce_sum(layers[-1], 1) + also(cache))
        return i + 1, tf.stack(layers, 1, name="restack"), x

    return tf.while_loop(lambda i, *_: i < count, body, (0, cache, x))[1:]


@pytest.mark.parametrize("count", [0, 5])
@pytest.mark.parametrize("shapes", ["static", [[], [None, 3, None, 4], [None, 4]]])
def test_a_stacked_cache_becomes_a_variable_for_each_layer(count, shapes):
    cache = random(2, 3, 4, 4)  # The last update is clamped.
    fed = tf.constant(cache)
    assert stacks(check(decode, np.int32(count), fed, random(2, 4), shapes=shapes)) == 0
    np.testing.assert_array_equal(fed, cache)


def test_a_cache_that_is_read_whole_is_stacked():
    def function(*args):
        return decode(*args, also=lambda cache: tf.reduce_mean(cache, [1, 2]))

    assert stacks(check(function, STEPS, random(2, 3, 6, 4), random(2, 4), shapes="static")) > 0


def test_a_reader_of_the_old_value_sees_it_after_the_update():
    def function(x, row, start):
        old = tf.tanh(x)
        new = dynamic_update_slice(old, row, start)
        return tf.tanh(new) - tf.reshape(old, [4, 3])[0, 0] * old, old

    check(function, random(3, 4), random(1, 4), np.int32([1, 0]))


def attend_over_cache(count, keys, values, x, hide):
    def body(i, keys, values, x):
        keys, values = (dynamic_update_slice(each, x, [0, i, 0]) for each in (keys, values))
        scores = hide(tf.range(keys.shape[1]) <= i, tf.matmul(x, keys, transpose_b=True))
        return i + 1, keys, values, tf.nn.softmax(scores) @ values + x

    return tf.while_loop(lambda i, *_: i < count, body, (0, keys, values, x))[3]


MASKS = {
    "chosen": lambda shown, scores: tf.where(shown, scores, -1e9),
    "added": lambda shown, scores: scores + (1 - tf.cast(shown, scores.dtype)) * -1e4,
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("hidden", ["nothing odd", "a huge key", "a NaN key", "an infinite value"])
def test_masked_keys_are_left_out_only_if_they_cannot_matter(mask, hidden):
    keys, values, x = random(2, 64, 8), random(2, 64, 8, seed=1), np.abs(random(2, 1, 8))
    keys[0, 50] = {"a huge key": 1e5, "a NaN key": np.nan}.get(hidden, 0)
    values[0, 60, 3] = np.inf if hidden == "an infinite value" else 0

    def function(*args):
        return attend_over_cache(*args, MASKS[mask])

    expected = run_stock(function, STEPS, keys, values, x)
    outcome = check(function, STEPS, keys, values, x, shapes="static", expected=expected)
    assert outcome.steps["Attention"] == 1


TURNS = {
    "stacked": lambda x: tf.reshape(
        tf.stack([-tf.split(x, 2, -1)[1], tf.split(x, 2, -1)[0]], -2), tf.shape(x)
    ),
    "joined": lambda x: tf.concat([-x[..., 5:], x[..., :5]], -1),
    "not negated": lambda x: tf.concat([x[..., 5:], x[..., :5]], -1),
    "uneven": lambda x: tf.concat([-x[..., 4:], x[..., :4]], -1),
    "interleaved": lambda x: tf.reshape(tf.stack([-x[..., 5:], x[..., :5]], -1), tf.shape(x)),
}


@pytest.mark.parametrize("turn", TURNS)
def test_rotary_embedding(turn):
    def function(x, angles):
        return x * tf.cos(angles) + tf.sin(angles) * TURNS[turn](x)

    outcome = check(function, random(2, 3, 4, 10), 9 * random(1, 3, 1, 10), shapes="static")
    assert ("Rotary" in outcome.steps) == (turn in ("stacked", "joined"))


def test_the_tables_of_two_layers_are_computed_once():
    def function(x, position):
        for _ in range(2):
            angles = tf.einsum("i,j->ij", position, 100 ** -tf.range(10, dtype=x.dtype))
            x = x * tf.cos(angles, name="cosines") + tf.sin(angles) * TURNS["joined"](x)
        return x

    outcome = check(function, random(2, 3, 10), np.float32([4, 5, 6]), shapes="static")
    assert outcome.steps["Rotary"] == 2
    assert sum("cosines" in node for _, node in outcome.ran) == 1


@pytest.mark.parametrize("rows", [1, 40])
def test_a_gate_runs_with_its_layer(rows):
    def function(x, gate, up, bias):
        return tf.nn.silu(x @ gate + bias) * (x @ up) + bias

    outcome = check(function, random(rows, 24), weight(24, 50), weight(24, 50, seed=2), weight(50))
    outcome.assert_fused(GatedMatMul=1)


def test_a_gate_that_its_bias_enlarges_is_ready_in_time():
    def function(x, gate, up, bias):
        return tf.nn.silu(x @ gate + bias) * (x @ up + bias)

    arguments = random(1, 24), weight(24, 50), weight(24, 50, seed=2), random(3, 50)
    check(function, *arguments).assert_fused(GatedMatMul=1)


@pytest.mark.parametrize("changing", [0, 1], ids=["gate", "layer"])
def test_a_gate_is_ready_in_time_where_one_weight_keeps_changing(changing):
    x, weights = tf.constant(random(3, 24)), [weight(24, 50), weight(24, 50, seed=2)]

    def gated(x, gate, up):
        return tf.nn.silu(x @ gate) * (x @ up)

    function = tf.function(lambda x: gated(x, *weights))
    watch(lambda: function(x)).assert_fused(GatedMatMul=1)
    for seed in range(3, 13):
        weights[changing].assign(weight(24, 50, seed=seed))
        assert_close(function(x * seed), in_float64(gated, x * seed, *weights), 1e-5)


def test_a_gate_that_is_read_twice_stays_apart():
    def function(x, gate, up):
        opened = tf.nn.silu(x @ gate)
        return opened * (x @ up), opened

    outcome = check(function, random(3, 24), weight(24, 50), weight(24, 50, seed=2))
    assert "GatedMatMul" not in outcome.steps


@pytest.mark.parametrize(
    ("cut", "moves"), [(np.s_[:, -1], True), (np.s_[:, 1:3], True), (np.s_[..., :2], False)]
)
def test_only_the_wanted_rows_are_multiplied(cut, moves):
    outcome = check(lambda x, w: (x @ w)[cut], random(2, 5, 6), weight(6, 9))
    kinds = [kind for kind, _ in outcome.ran if kind in ("StridedSlice", "MatMul")]
    assert kinds == (["StridedSlice", "MatMul"] if moves else ["MatMul", "StridedSlice"])
