"""Functions and rearrangements that are lowered to several simpler ones."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import as_graph, random, run_stock
from tests.support.rewrites import check, in_float64, observe, weight

ODD = np.float32([0, -0.0, 1e-20, -1e-9, 0.3, -1, -1.5, 2, 30, -70, np.inf, -np.inf, np.nan])
FUNCTIONS = {
    "expm1": tf.math.expm1,
    "log1p": tf.math.log1p,
    "tan": tf.tan,
    "sign": tf.sign,
    "is_nan": lambda x: tf.where(tf.math.is_nan(x), tf.cast(7, x.dtype), x),
    "is_inf": lambda x: tf.where(tf.math.is_inf(x), tf.cast(7, x.dtype), x),
    "is_finite": lambda x: tf.where(tf.math.is_finite(x), tf.cast(7, x.dtype), x),
    "floor_div": lambda x: x // 0.75,
    "multiply_no_nan": lambda x: tf.math.multiply_no_nan(x[::-1], x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_element_is_close(name):
    def function(x):
        return -FUNCTIONS[name](x) * 2

    outcome = observe(function, ODD)
    outcome.assert_fused(Elementwise=1)
    np.testing.assert_allclose(outcome.outputs, in_float64(function, ODD), rtol=1e-6)


PADS = [[0, 0], [2, 1], [0, 3], [1, 0]]
MOVES = {
    "reflect": lambda x: tf.pad(x, PADS, "REFLECT"),
    "symmetric": lambda x: tf.pad(x, [[0, 0], [4, 4], [0, 0], [0, 1]], "SYMMETRIC"),
    "constant": lambda x: tf.pad(x, PADS, constant_values=-np.inf),
    "depth_to_space": lambda x: tf.nn.depth_to_space(x, 2),
    "space_to_depth": lambda x: tf.nn.space_to_depth(x, 2),
    "roll": lambda x: tf.roll(x, [-1, 8, 2], [1, -2, 1]),
    "product": lambda x: tf.reduce_prod(x, [1, -1]),
    "one_hot": lambda x: tf.one_hot(tf.argmax(x, 2), 5, 3, -1, 1),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("shapes", ["static", "rank"])
def test_they_do_not_end_a_region(name, shapes):
    def model(x, kernel):
        return MOVES[name](x @ kernel)

    outcome = check(model, random(2, 4, 6, 3), weight(3, 8), shapes=shapes)
    assert (outcome.regions, outcome.others) == (1, {})


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("reflect", (1, 2, 4, 2)),
        ("reflect", (1, 3, 3, 2)),
        ("depth_to_space", (1, 2, 2, 6)),
        ("space_to_depth", (1, 3, 2, 2)),
    ],
)
def test_sizes_that_do_not_fit(name, shape):
    x = random(*shape)
    with pytest.raises(tf.errors.InvalidArgumentError):
        as_graph(lambda x: tf.nn.softmax(MOVES[name](x)), x, shapes="rank")(x)


def test_the_sign_of_integers():
    def model(x, kernel, places):
        return x @ kernel * tf.cast(tf.sign(places), x.dtype)

    places = np.array([-(2**63), -2, -1, 0, 1, 2**63 - 1])
    outcome = check(model, random(2, 3), weight(3, 6), places)
    assert (outcome.regions, outcome.others) == (1, {})


@pytest.mark.parametrize(("axes", "fits"), [((1, 0), True), ((0, 0), False)])
def test_pythons_inequality_is_ours_where_the_shapes_must_fit(axes, fits):
    def model(x, kernel, a, b):
        differ = tf.expand_dims(a, axes[0]) != tf.expand_dims(b, axes[1])
        return tf.where(differ, x @ kernel, 0)

    labels = np.arange(4) % 3
    outcome = check(model, random(4, 3), weight(3, 4), labels, labels[::-1], shapes="rank")
    assert ("NotEqual" not in outcome.others) == fits


def test_a_scalar_is_counted_as_one_id():
    def model(x, kernel, index):
        hot = tf.raw_ops.DenseBincount(input=index, size=4, weights=x[0, :0], binary_output=True)
        return x @ kernel * hot

    x, kernel = np.ones((2, 1), "f"), tf.Variable(tf.ones((1, 4)))
    try:
        run_stock(lambda x, index: model(x, kernel, index), x, np.int32(2), shapes="static")
    except tf.errors.InternalError:
        pytest.skip("this release of TensorFlow gives no output for a scalar")
    check(model, x, kernel, np.int32(2), shapes="static", expected=[[0, 0, 1, 0]] * 2)


def test_a_split_by_sizes_in_int8():
    def model(x, kernel, sizes):
        return tf.raw_ops.SplitV(value=x @ kernel, size_splits=sizes, axis=1, num_split=2)

    assert "int8" in check(model, random(2, 3), weight(3, 5), np.int8([2, 3])).others["SplitV"]
