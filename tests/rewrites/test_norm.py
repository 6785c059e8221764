"""Layer, RMS, group and instance norm are one step, however they are written."""

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf

from tests.support.frontends import each_keras
from tests.support.graphs import random
from tests.support.rewrites import check, check_layer, weight

X = random(2, 3, 37)
ANY_LENGTH = [[None, None, 37]]


def mean(x):
    return tf.reduce_mean(x, -1, keepdims=True)


def moments(x, gamma, beta):
    average, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, average, variance, beta, gamma, 1e-3)


def negated_mean(x, gamma, beta):
    average, variance = tf.nn.moments(x, [-1], keepdims=True)
    scale = tf.math.rsqrt(variance + 1e-3) * gamma
    return x * scale + (-average * scale + beta)


def divided(x, gamma, beta):
    centred = x - mean(x)
    return gamma * centred / tf.sqrt(mean(tf.square(centred)) + 1e-3) + beta


def with_power(x, gamma, beta):
    return (x - mean(x)) * tf.math.rsqrt(mean((x - mean(x)) ** 2) + 1e-3) * gamma + beta


def with_variance(x, gamma, beta):
    return (x - mean(x)) / tf.sqrt(tf.math.reduce_variance(x, -1, True) + 1e-3) * gamma + beta


def rms(x, gamma, beta):
    return x * tf.math.rsqrt(mean(tf.square(x)) + 1e-3) * gamma


def gemma_rms(x, gamma, beta):
    return x * tf.math.reciprocal(tf.sqrt(mean(x * x) + 1e-3)) * (1 + gamma)


LAYER_NORMS = [moments, negated_mean, divided, with_power, with_variance]


@pytest.mark.parametrize("norm", [*LAYER_NORMS, rms, gemma_rms])
def test_spellings(norm):
    check(norm, X, weight(37), weight(37, seed=2), shapes=ANY_LENGTH).assert_fused(Norm=1)


@pytest.mark.parametrize("norm", [moments, rms])
@pytest.mark.parametrize("shapes", ["static", ANY_LENGTH * 2])
def test_the_residual_before_it_joins(norm, shapes):
    args = X, random(*X.shape, seed=1), weight(37), weight(37, seed=2)
    outcome = check(lambda x, y, *rest: norm(x + y, *rest), *args, shapes=shapes)
    outcome.assert_fused(Norm=1)


@pytest.mark.parametrize("norm", LAYER_NORMS)
def test_a_large_mean(norm):
    # Floats near 10,000 lie 0.001 apart. A variance from the mean square would lose everything.
    outcome = check(norm, X + 10_000, weight(37), weight(37, seed=2), tolerance=5e-4)
    outcome.assert_fused(Norm=1)


@each_keras
@pytest.mark.parametrize(
    ("axis", "epsilon", "shapes"),
    [
        # Above 1e-5, tf-keras writes a batch norm. Over two axes, oneDNN's own rewrite of it fails.
        (-1, 3.0, "static"),
        (-1, 3.0, ANY_LENGTH),
        (-1, 1e-12, "static"),
        (-1, 1e-12, ANY_LENGTH),
        ([1, 2], 1e-12, "batch"),
    ],
)
def test_layer_normalization(keras, epsilon, axis, shapes):
    layer = keras.layers.LayerNormalization(axis, epsilon)
    check_layer(layer, X, shapes=shapes).assert_fused(Norm=1)


def test_rms_normalization():
    layers = keras3.layers
    if not hasattr(layers, "RMSNormalization"):
        pytest.skip("this Keras has no such layer")
    check_layer(layers.RMSNormalization(), X, shapes=ANY_LENGTH).assert_fused(Norm=1)


def test_two_axes_are_not_taken_for_one():
    def norm(x):
        average, variance = tf.nn.moments(x, [1, 2], keepdims=True)
        return (x - average) * tf.math.rsqrt(variance + 1e-12)

    x, expected = np.float32([[[0, 0], [2, 2]]]), np.float32([[[-1, -1], [1, 1]]])
    check(norm, x, expected=expected).assert_fused(Norm=1)


NEAR_MISSES = {
    "mean_of_another": lambda x, y: (x - mean(y)) * tf.math.rsqrt(mean((x - mean(x)) ** 2) + 1),
    "variance_of_another": lambda x, y: x * tf.math.rsqrt(mean(y * y) + 1),
    "epsilon_outside": lambda x, y: x / (tf.sqrt(mean(x * x)) + 1),
    "middle_axis": lambda x, y: x * tf.math.rsqrt(tf.reduce_mean(x * x, 1, True) + 1),
    "mean_added": lambda x, y: (x + mean(x)) * tf.math.rsqrt(mean((x - mean(x)) ** 2) + 1),
    "reversed": lambda x, y: (mean(x) - x) * tf.math.rsqrt(mean((x - mean(x)) ** 2) + 1),
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_near_misses(case):
    outcome = check(NEAR_MISSES[case], X, random(*X.shape, seed=1))
    assert outcome.regions == 1
    assert "Norm" not in outcome.steps


@each_keras
@pytest.mark.parametrize("groups", [1, 3, -1])
@pytest.mark.parametrize("shape", [(2, 9, 12), (2, 5, 4, 12), (2, 3, 4, 2, 12)])
def test_group_normalization_with_its_activation(keras, groups, shape):
    layer = keras.layers.GroupNormalization(groups)
    outcome = check_layer(layer, random(*shape), call=lambda layer, x: tf.nn.silu(layer(x)))
    outcome.assert_fused(GroupNorm=1)


def over(axes, x, of=None):
    average, variance = tf.nn.moments(x if of is None else of, axes, keepdims=True)
    return tf.nn.relu((x - average) * tf.math.rsqrt(variance + 1e-3))


@pytest.mark.parametrize("axes", [[1, 2, 3], [1, 2, 4]])
def test_instance_and_group_norm_about_a_large_mean(axes):
    x = random(2, 20, 30, 3, 4) + 10_000
    outcome = check(lambda x: over(axes, x), x, shapes=[[None, None, None, 3, 4]], tolerance=1e-6)
    outcome.assert_fused(GroupNorm=1)


@pytest.mark.parametrize("axes", [[0, 1, 2, 3], [1, 2], [2, 4], [1, 3, 4], [2, 3]])
def test_other_axes_are_no_group_norm(axes):
    assert "GroupNorm" not in check(lambda x: over(axes, x), random(2, 3, 4, 5, 6)).steps


def test_a_mask_is_not_taken_for_ones():
    def norm(x, mask):
        average, variance = tf.nn.weighted_moments(x, [1], mask, keepdims=True)
        return (x - average) * tf.math.rsqrt(variance + 1e-3)

    assert "GroupNorm" not in check(norm, X, np.abs(random(*X.shape, seed=1))).steps
