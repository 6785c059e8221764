"""`calibration=`."""

import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import zentf
from tests.support import kernel_calls
from tests.support.graphs import random
from tests.support.integers import needs_faster_bytes, relative_error
from tests.support.rewrites import randomise, watch, weight
from zentf import _library
from zentf._calibration import harm, ranges

EXAMPLES = list(random(6, 1, 16, 16, 3, seed=5))
IMAGES = random(4, 16, 16, 3)


def network():
    """It has a stem, a pooling, a residual block with a depthwise layer and a concatenation."""

    def normed(layer, x):
        return layers.BatchNormalization()(layer(x))

    keras.utils.set_random_seed(0)
    image = keras.Input((None, None, 3))
    x = layers.ReLU()(normed(layers.Conv2D(16, 3), layers.ZeroPadding2D()(image)))
    x = layers.MaxPool2D()(x)
    y = layers.ReLU(6)(normed(layers.Conv2D(32, 1), x))
    y = layers.ReLU(6)(normed(layers.DepthwiseConv2D(3, padding="same"), y))
    x = x + normed(layers.Conv2D(16, 1), y)
    x = layers.Concatenate()(
        [layers.Conv2D(9, k, padding="same", activation="relu")(x) for k in (1, 3)]
    )
    return randomise(keras.Model(image, layers.Conv2D(10, 1)(x)))


def calibrated(model, examples=EXAMPLES):
    return zentf.compile(model, activations="int8", calibration=examples)


def quantise_steps(call):
    with kernel_calls() as calls:
        call()
    return calls["_ZentfQuantise"]


@needs_faster_bytes
def test_bytes_pass_between_all_the_layers():
    model = network()
    compiled = calibrated(model)
    outcome = watch(lambda: compiled(IMAGES[:1]))
    outcome.assert_fused(Quantise=2, Conv=7, Pool=1)
    assert (outcome.runs["PackFilter"], outcome.runs["Cast"], outcome.others) == (6, 0, {})
    for images in IMAGES, random(2, 21, 12, 3):
        assert 1e-3 < relative_error(compiled(images), model(images)) < 0.1


@needs_faster_bytes
def test_an_exported_file_and_a_pickle_keep_the_ranges(tmp_path):
    model = network()
    model.export(tmp_path / "saved", verbose=False)
    compiled = calibrated(tmp_path / "saved")
    zentf.export(compiled, tmp_path / "model.zentf")
    for other in zentf.load(tmp_path / "model.zentf"), pickle.loads(pickle.dumps(compiled)):
        assert relative_error(other(IMAGES), compiled(IMAGES)) < 0.03
        assert quantise_steps(lambda other=other: other(IMAGES[:1])) == 2


def two_layers():
    first, bias, second = weight(3, 3, 3, 16), tf.Variable(np.zeros(16, "f")), weight(1, 1, 16, 8)

    def function(x):
        return tf.nn.conv2d(tf.nn.relu(tf.nn.conv2d(x, first, 1, "SAME") + bias), second, 1, "SAME")

    return function, first, bias, second


@needs_faster_bytes
@pytest.mark.parametrize("update", ["filter", "bias", "in place", "behind a stock op"])
def test_stale_ranges_are_not_used(update):
    layer, first, bias, _ = two_layers()
    gain = tf.Variable(1.0)

    def function(x):
        return layer(tf.math.atan2(x, 1.0) * gain if update == "behind a stock op" else x)

    compiled = calibrated(function)
    for _ in range(3):
        assert quantise_steps(lambda: compiled(IMAGES)) > 0
    if update == "in place":
        tf.raw_ops.InplaceAdd(
            x=bias.read_value(), i=np.arange(16, dtype="i"), v=np.full(16, 30, "f")
        )
    else:
        variable = {"filter": first, "bias": bias}.get(update, gain)
        variable.assign(variable * 30 + 30 * (update == "bias"))
    with pytest.warns(UserWarning, match="weights have changed since the calibration"):
        assert relative_error(compiled(IMAGES), function(IMAGES)) < 0.03
    assert quantise_steps(lambda: compiled(IMAGES)) == 0


@needs_faster_bytes
def test_an_update_that_leaves_the_ranges_right_keeps_them():
    function, first, _, last = two_layers()
    compiled = calibrated(function)
    compiled(IMAGES)
    first.assign(first.numpy())
    last.assign(last * 30)
    assert relative_error(compiled(IMAGES), function(IMAGES)) < 0.1
    assert quantise_steps(lambda: compiled(IMAGES)) > 0


@needs_faster_bytes
def test_the_worst_layer_stays_in_floats():
    """The second layer's input is a faint signal on a large offset, which its bias takes off."""
    first, second = weight(3, 3, 3, 16), weight(1, 1, 16, 8)

    def function(x):
        y = tf.nn.conv2d(tf.nn.conv2d(x, first, 1, "SAME") + 300, second, 1, "SAME")
        return y - 300 * tf.reduce_sum(second, (0, 1, 2))

    compiled = calibrated(function)
    outcome = watch(lambda: compiled(IMAGES))
    assert outcome.runs["PackFilter"] == 1
    assert relative_error(outcome.outputs, function(IMAGES)) < 0.1


@needs_faster_bytes
def test_a_layer_takes_winograds_method_where_that_is_faster():
    """The thin layers around it would then gain nothing either."""
    filters = weight(3, 3, 3, 64), weight(3, 3, 64, 64), weight(1, 1, 64, 2)
    x = random(1, 48, 48, 3)

    def function(x):
        for w in filters:
            x = tf.nn.conv2d(tf.nn.relu(x), w, 1, "SAME")
        return x

    is_rounded = relative_error(calibrated(function, [x])(x), function(x)) > 1e-4
    has_vnni = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
    assert is_rounded == (has_vnni and _library.text("isa").startswith("avx512"))


def test_nan_is_not_lost():
    function, images = two_layers()[0], IMAGES.copy()
    images[1, 4, 4, 1] = np.nan
    np.testing.assert_array_equal(
        np.isnan(calibrated(function)(images)), np.isnan(function(images))
    )


@needs_faster_bytes
def test_calls_may_have_several_arguments_and_any_sizes():
    layer = two_layers()[0]

    @zentf.compile(
        activations="int8", calibration=[(x, {"gain": np.float64(2)}) for x in (IMAGES, *EXAMPLES)]
    )
    def function(x, options):
        y = layer(x * tf.cast(options["gain"], tf.float32))
        return {"y": y, "steps": tf.while_loop(lambda i: i < 3, lambda i: (i + 1,), (0,))[0]}

    result = function(IMAGES[:3], {"gain": np.float64(2)})
    assert result["steps"] == 3
    assert 1e-3 < relative_error(result["y"], layer(2 * IMAGES[:3])) < 0.1


@needs_faster_bytes
def test_the_ranges_serve_only_calls_that_compute_what_the_examples_did():
    layer = two_layers()[0]
    compiled = calibrated(lambda x, gain=1.0, name="": layer(x * gain))
    assert quantise_steps(lambda: compiled(x=IMAGES, name="other")) > 0
    assert quantise_steps(lambda: compiled(IMAGES, gain=20.0)) == 0
    assert relative_error(compiled(IMAGES, gain=20.0), layer(IMAGES * 20)) < 0.03


@needs_faster_bytes
@pytest.mark.parametrize("difference", ["wiring", "variable", "output", "cast"])
def test_nor_do_they_serve_the_same_ops_on_other_operands(difference):
    layer, gains = two_layers()[0], (tf.Variable(1.0), tf.Variable(20.0))
    prepare = {
        "wiring": lambda x, other: 5 - x if other else x - 5,
        "variable": lambda x, other: x * gains[other],
        "output": lambda x, other: tf.unstack(tf.stack([x, 20 * x]))[other],
        "cast": lambda x, other: tf.cast(tf.cast(x, tf.int32), tf.float32) if other else x,
    }[difference]
    compiled = calibrated(lambda x, other=False: layer(prepare(x, other)))
    assert quantise_steps(lambda: compiled(IMAGES, other=False)) > 0
    assert relative_error(compiled(IMAGES, other=True), layer(prepare(IMAGES, True))) < 0.03
    assert quantise_steps(lambda: compiled(IMAGES, other=True)) == 0


@needs_faster_bytes
def test_a_training_call_is_not_calibrated():
    compiled = calibrated(network())
    assert quantise_steps(lambda: compiled(IMAGES, training=False)) > 0
    assert quantise_steps(lambda: compiled(IMAGES, training=True)) == 0


@needs_faster_bytes
def test_arguments_and_results_are_rounded_only_for_convolutions():
    _, first, _, second = two_layers()

    def function(x):
        hidden = tf.nn.relu(tf.nn.conv2d(x, first, 1, "SAME"))
        return tf.reduce_max(x), hidden, tf.nn.conv2d(hidden, second, 1, "SAME")

    compiled = calibrated(function)
    assert watch(lambda: compiled(IMAGES)).runs["PackFilter"] == 2
    assert compiled(IMAGES * 9)[0] == (IMAGES * 9).max()
    assert len(np.unique(compiled(IMAGES)[1][..., 0])) > 256


@needs_faster_bytes
@pytest.mark.parametrize("kind", ["reused buffer", "jit_compile", "check_numerics"])
def test_other_ways_to_write_a_model_and_its_examples(kind):
    layer, buffer = two_layers()[0], np.empty_like(EXAMPLES[0])
    function = {
        "jit_compile": tf.function(layer, jit_compile=True),
        "check_numerics": lambda x: layer(tf.debugging.check_numerics(x, "input")),
    }.get(kind, layer)
    refilled = (np.multiply(x, gain, out=buffer) for gain in (1, 0.01) for x in EXAMPLES)
    compiled = calibrated(function, refilled if kind == "reused buffer" else EXAMPLES)
    assert quantise_steps(lambda: compiled(IMAGES)) > 0
    assert relative_error(compiled(IMAGES), layer(IMAGES)) < 0.1


def test_a_model_without_convolutions_is_as_without_calibration():
    w, x = weight(300, 300), random(4, 300)
    uncalibrated = zentf.compile(lambda x: x @ w, activations="int8")
    np.testing.assert_array_equal(calibrated(lambda x: x @ w, [x])(x), uncalibrated(x))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"calibration": IMAGES}, TypeError, "list of example calls, not a ndarray"),
        ({"calibration": []}, ValueError, "no example calls"),
        (
            {"calibration": [IMAGES, IMAGES[0, 0]]},
            ValueError,
            r"(?s)calibration\[1\] is no call.*rank",
        ),
        (
            {"calibration": [(IMAGES, IMAGES)]},
            TypeError,
            r"(?s)calibration\[0\] is no call.*argument",
        ),
        ({"calibration": [IMAGES * np.nan]}, ValueError, "NaN or an infinity"),
        ({"activations": "int16"}, ValueError, "activations='int8'"),
        ({"activations": None}, ValueError, "activations='int8'"),
    ],
)
def test_bad_examples_are_named(options, kind, message):
    with pytest.raises(kind, match=message):
        zentf.compile(two_layers()[0], **{"activations": "int8", "calibration": EXAMPLES} | options)


def test_a_model_with_state_is_refused_before_it_runs():
    layer, count = two_layers()[0], tf.Variable(0.0)
    with pytest.raises(ValueError, match=r"changes no variable.*AssignAddVariableOp"):
        calibrated(lambda x: layer(x) + count.assign_add(1))
    assert count.numpy() == 0


@pytest.mark.parametrize(
    ("errors", "spared"),
    [
        ([0.01] * 9 + [0.05], []),
        ([0.02] * 4 + [0.2] + [0.02] * 20 + [0.07, 0.001, 0.003, 0.001], [4, 25]),
        ([0.15 * 0.9**i for i in range(40)], []),
        ([0.3] * 3, [0, 1, 2]),
    ],
    ids=["harmless", "outliers", "even", "all too much"],
)
def test_which_tensors_are_spared(errors, spared):
    assert harm.worst({i: error**2 for i, error in enumerate(errors)}) == set(spared)


def test_steady_channels_get_their_own_ranges_and_rare_ones_do_not():
    sizes = np.geomspace(0.01, 1, 16)
    steady = sizes * np.random.default_rng(0).uniform(0.9, 1, (20, 16))
    rare = np.where(np.eye(20, 16), sizes, 0)
    own, shared = (
        ranges.choose(ranges.Extremes(list(0 * x), list(x), 1000)) for x in (steady, rare)
    )
    assert own.highs[0] < 0.1 * own.highs[-1] and np.all(own.highs >= steady.max(0) * 0.999)
    assert shared.highs[0] > 0.5 * shared.highs[-1]
    assert not own.lows.any()
    assert ranges.choose(ranges.Extremes([np.zeros(16)], [np.zeros(16)], 9)) is None
