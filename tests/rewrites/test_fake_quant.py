"""Models that bring their own ranges run in integers, and give their own graphs' answers."""

import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.support.graphs import as_graph, random
from tests.support.integers import needs_codes
from tests.support.processes import ran_apart
from tests.support.rewrites import check, observe, weight

quantization, raw = tf.quantization, tf.raw_ops


def qdq(x, low, high, **options):
    return raw.QuantizeAndDequantizeV4(input=x, input_min=low, input_max=high, **options)


LOWS, HIGHS = np.float32([-1, 0, -3, 0, 0.5]), np.float32([2, 0, 0, 510, 1])
ROUNDINGS = {
    "args": lambda x: quantization.fake_quant_with_min_max_args(x, -1.3, 2.1),
    "ties": lambda x: quantization.fake_quant_with_min_max_args(x, 0, 255 / 8),
    "vars": lambda x: quantization.fake_quant_with_min_max_vars(x, -6.0, 6.0, narrow_range=True),
    "12 bits": lambda x: quantization.fake_quant_with_min_max_vars(x, -2.0, 1.0, 12),
    "no range": lambda x: quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0),
    "channels": lambda x: quantization.fake_quant_with_min_max_vars_per_channel(x, LOWS, HIGHS, 4),
    "even": lambda x: qdq(x, -16.0, 127 / 8, range_given=True),
    "up": lambda x: qdq(x, -16.0, 127 / 8, range_given=True, round_mode="HALF_UP"),
    "unsigned": lambda x: qdq(x, 0.0, 3.0, range_given=True, signed_input=False, num_bits=5),
    "axis": lambda x: raw.QuantizeAndDequantizeV3(
        input=x, input_min=LOWS[:3], input_max=HIGHS[:3] + 1, num_bits=8, axis=1
    ),
    "third": lambda x: raw.QuantizeAndDequantizeV3(
        input=x, input_min=-1.0, input_max=2.0, num_bits=6
    ),
}


@pytest.mark.parametrize("case", ROUNDINGS)
def test_rounding_has_stocks_bits(case):
    x = np.concatenate([random(9, 3, 5) * 3, np.round(random(9, 3, 5) * 40) / 16])
    x[0, 0], x[0, 1], x[0, 2] = np.nan, np.inf, -np.inf

    def function(x):
        return -ROUNDINGS[case](x * 2)

    outcome = observe(function, x)
    np.testing.assert_array_equal(outcome.outputs, function(x))
    assert (outcome.steps["FakeQuant"], outcome.others) == (1, {})


@pytest.mark.parametrize("axis", [-1, 0, 2])
def test_a_range_that_is_not_given_comes_from_the_values(axis):
    x = random(4, 3, 5)
    unused = np.zeros(x.shape[axis] if axis >= 0 else (), "f")

    def function(x):
        return -qdq(x * 2, unused, unused, axis=axis, narrow_range=True)

    outcome = observe(function, x)
    np.testing.assert_array_equal(outcome.outputs, function(x))
    assert outcome.steps["FakeQuant"] == 1


def activations(x, low=-8.0, high=127 / 16):
    """Its scale is a power of two, as are the filters', so stock's floats are exact too."""
    return quantization.fake_quant_with_min_max_vars(x, low, high)


def rounded(w):
    top = np.float32(127 / 2 ** (7 + np.arange(w.shape[-1]) % 2))
    return quantization.fake_quant_with_min_max_vars_per_channel(w, -top, top, narrow_range=True)


def conv(x, w, stride=1, padding="SAME"):
    return tf.nn.conv2d(x, rounded(w), stride, padding)


def depthwise(x, w):
    return tf.nn.depthwise_conv2d(x, rounded(w), [1, 1, 1, 1], "SAME")


def assert_exact(function, *args, shapes="batch"):
    tensors = [x if isinstance(x, tf.Variable) else tf.constant(x) for x in args]
    return check(function, *args, shapes=shapes, expected=function(*tensors), tolerance=0)


def residual_block(x, expand, filters, project):
    x = activations(x)
    y = activations(tf.nn.relu6(conv(x, expand) + 0.25), 0.0, 255 / 32)
    y = activations(tf.nn.relu6(depthwise(y, filters)), 0.0, 255 / 32)
    return activations(conv(y, project) + x)


BLOCK = weight(1, 1, 8, 24), weight(3, 3, 24, 1), weight(1, 1, 24, 8)


@needs_codes
@pytest.mark.parametrize("shapes", ["batch", "static"])
def test_bytes_pass_through_a_residual_block(shapes):
    outcome = assert_exact(residual_block, random(2, 9, 9, 8), *BLOCK, shapes=shapes)
    outcome.assert_fused(Quantise=1, Conv=3)
    assert (outcome.runs["PackFilter"], outcome.runs["Cast"]) == (2, 1)


@needs_codes
def test_bytes_pass_through_padding_pooling_and_a_concatenation():
    def function(x, first, left, right, last):
        x = conv(tf.pad(activations(x), [[0, 0], [1, 2], [2, 1], [0, 0]]), first, 2, "VALID")
        x = tf.nn.max_pool2d(activations(tf.nn.relu(x)), 3, 2, "SAME")
        return conv(activations(tf.concat([conv(x, left), conv(x, right)], 3)), last)

    filters = weight(3, 3, 3, 8), weight(1, 1, 8, 5), weight(3, 3, 8, 6), weight(1, 1, 11, 4)
    outcome = assert_exact(function, random(2, 15, 15, 3), *filters)
    outcome.assert_fused(Quantise=2, Conv=4, Pool=1)
    assert (outcome.runs["PackFilter"], outcome.runs["Cast"]) == (4, 0)


@needs_codes
@pytest.mark.parametrize("is_read_twice", [False, True])
def test_rounding_moves_above_a_max_pooling_that_only_it_reads(is_read_twice):
    def function(x, first, second):
        pooled = tf.nn.max_pool2d(tf.nn.relu(conv(activations(x), first)), 2, 2, "VALID")
        return conv(activations(pooled), second), *[pooled][:is_read_twice]

    outcome = assert_exact(function, random(2, 8, 8, 3), weight(3, 3, 3, 8), weight(1, 1, 8, 4))
    outcome.assert_fused(Quantise=1 + is_read_twice, Conv=2, Pool=1)


@needs_codes
def test_branches_that_are_rounded_before_their_sum_stay_bytes():
    def function(x, w, last):
        x = activations(x)
        return conv(activations(tf.nn.relu(activations(conv(x, w)) + x), 0.0, 255 / 8), last)

    outcome = assert_exact(function, random(2, 6, 6, 8), weight(3, 3, 8, 8), weight(1, 1, 8, 4))
    outcome.assert_fused(Quantise=2, Conv=2)
    assert outcome.runs["Cast"] == 0


@needs_codes
@pytest.mark.parametrize("transposed", [False, True])
def test_a_dense_layer_is_in_integers(transposed):
    def function(x, w):
        w = qdq(w, -127 / 128, 127 / 128, range_given=True, narrow_range=True)
        flat = tf.reshape(activations(x), (-1, 30))
        return tf.nn.relu(tf.matmul(flat, w, transpose_b=transposed) + 1)

    outcome = assert_exact(function, random(4, 5, 6), weight(*[30, 20][:: -1 if transposed else 1]))
    assert (outcome.runs["PackFilter"], outcome.steps["Conv"]) == (1, 1)
    assert not {"MatMul", "Elementwise"} & outcome.steps.keys()


@needs_codes
def test_a_one_dimensional_convolution_is_in_integers():
    def function(x, w):
        return tf.nn.conv1d(activations(x), rounded(w), 1, "SAME")

    assert assert_exact(function, random(2, 20, 8), weight(3, 8, 6)).runs["PackFilter"] == 1


@needs_codes
@pytest.mark.parametrize("top", [6.0, 12.0, 4.3])
def test_with_any_scales_only_a_rare_code_flips(top):
    """With a top of 12, every value that the ReLU6 clamps lies on a tie."""

    def function(x, w):
        extreme = tf.reduce_max(tf.abs(w), (0, 1, 2))
        w = quantization.fake_quant_with_min_max_vars_per_channel(w, -extreme, extreme, 8, True)
        y = tf.nn.conv2d(activations(x, -3.1, 2.9), w, 1, "SAME")
        return quantization.fake_quant_with_min_max_args(tf.nn.relu6(4 * y + 0.3), 0, top)

    x, w = random(2, 20, 20, 16), weight(3, 3, 16, 40)
    outcome = observe(function, x, w)
    flips = np.round((outcome.outputs - function(x, w)) / (top / 255))
    assert outcome.runs["PackFilter"] == 1
    assert np.abs(flips).max() <= 1
    assert np.count_nonzero(flips) < 1e-3 * flips.size


NEAR_MISSES = {
    "float weights": lambda x, w: tf.nn.conv2d(activations(x), w, 1, "SAME"),
    "float input": conv,
    "wide codes": lambda x, w: conv(quantization.fake_quant_with_min_max_args(x, -8, 8, 10), w),
    "arithmetic between": lambda x, w: conv(activations(x) + 0.01, w),
    "ranges of channels": lambda x, w: conv(rounded(x), w),
    "a range from the data": lambda x, w: conv(activations(x, -1.0, tf.reduce_max(x)), w),
    "groups": lambda x, w: conv(activations(x), w[:, :, :4]),
}


@pytest.mark.parametrize("case", NEAR_MISSES)
def test_a_near_miss_is_multiplied_in_floats(case):
    x, w = random(2, 6, 6, 8), weight(3, 3, 8, 6)
    expected = NEAR_MISSES[case](tf.constant(x), w)
    outcome = check(NEAR_MISSES[case], x, w, expected=expected)
    assert (outcome.runs["PackFilter"], outcome.steps["Conv"]) == (0, 1)


def test_nan_reaches_the_outputs_that_it_does_in_stock():
    x = random(2, 9, 9, 8)
    x[1, 4, 4, 2] = np.nan
    outputs = observe(residual_block, x, *BLOCK).outputs
    np.testing.assert_array_equal(outputs, residual_block(x, *BLOCK))
    assert np.isnan(outputs).any() and not np.isnan(outputs[0]).any()


def test_a_nan_among_the_weights_gives_stocks_answer():
    x, w = random(1, 4, 4, 8), weight(1, 1, 8, 6)
    w[0, 0, 3, 2].assign(np.nan)
    outputs = observe(lambda x, w: conv(activations(x), w), x, w).outputs
    np.testing.assert_array_equal(outputs, conv(activations(x), w))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_so_does_one_in_a_depthwise_filter(value):
    def function(x, w):
        return activations(tf.nn.depthwise_conv2d(activations(x), w, [1, 1, 1, 1], "VALID"))

    x, w = np.round(random(1, 5, 5, 8)), tf.Variable(np.round(random(3, 3, 8, 1)))
    w[1, 1, 3, 0].assign(value)
    outputs = observe(function, x, w).outputs
    np.testing.assert_array_equal(outputs, function(x, w))
    assert np.isnan(outputs).any()


def test_a_nan_does_not_spoil_the_range_that_is_taken_from_a_tensor():
    x = random(3, 40)
    x[1, 7] = 0
    expected = qdq(x, 0.0, 0.0).numpy()
    x[1, 7] = expected[1, 7] = np.nan
    np.testing.assert_array_equal(observe(lambda x: qdq(x, 0.0, 0.0), x).outputs, expected)


def test_updates_of_weights_and_ranges_are_followed():
    x, w, top = random(1, 6, 6, 8), weight(3, 3, 8, 6), tf.Variable(255 / 16)

    def function(x):
        return activations(conv(activations(x, 0.0, top), w))

    compiled = zentf.compile(function)
    for update in (lambda: None, lambda: top.assign(255 / 256), lambda: w.assign(-w)):
        update()
        for _ in range(2):
            np.testing.assert_array_equal(compiled(x), function(x))


def test_a_layer_in_a_loop():
    def function(x, w):
        def body(i, y):
            return i + 1, activations(conv(activations(y), w) + x)

        return tf.while_loop(lambda i, _: i < 7, body, (0, x))[1]

    x = np.round(random(1, 5, 5, 8) * 16) / 16
    assert assert_exact(function, x, weight(3, 3, 8, 8)).regions == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, low: qdq(x, low, -1.0, range_given=True), "Invalid range"),
        (
            lambda x, low: quantization.fake_quant_with_min_max_vars_per_channel(x, [-low], [low]),
            "incorrect size",
        ),
    ],
)
def test_a_bad_range_is_an_error_as_in_stock(function, message):
    x, low = random(2, 5), np.float32(1)
    graph = as_graph(lambda x, low: -function(x * 2, low), x, low, shapes="unknown")
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        graph(x, low)


def test_codes_can_be_turned_off(request):
    if not ran_apart(request.node, "ZENTF_DISABLE", "codes"):
        assert assert_exact(residual_block, random(1, 9, 9, 8), *BLOCK).runs["PackFilter"] == 0
