"""Batch norm, padding, activations and residuals fold into convolutions."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, kernel_calls
from tests.support.frontends import each_keras
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, check_layer, randomise, weight

IMAGE = random(2, 9, 10, 8)
ANY_SIZE = [[None, None, None, 8]]


def network(keras, body, shape=(None, None, 8)):
    inputs = keras.Input(shape)
    return keras.Model(inputs, body(keras.layers, inputs))


def check_network(keras, body, x=IMAGE):
    shape = [None] * (x.ndim - 2) + [x.shape[-1]]
    return check_layer(network(keras, body, shape), x, shapes=[[None, *shape]])


def normalised(layers, x):
    return layers.ReLU(6.0)(layers.BatchNormalization()(x))


LAYERS = {
    "conv": (lambda layers: layers.Conv2D(5, 3, 2, "same"), {"Conv": 1}),
    "dilated": (lambda layers: layers.Conv2D(5, 3, padding="same", dilation_rate=2), {"Conv": 1}),
    "depthwise": (lambda layers: layers.DepthwiseConv2D(3), {"Conv": 1}),
    "dilated_depthwise": (
        lambda layers: layers.DepthwiseConv2D(3, padding="same", dilation_rate=2),
        {"Conv": 1},
    ),
    "separable": (lambda layers: layers.SeparableConv2D(5, 3, 2, "same"), {"ConvChain": 1}),
    "transposed": (lambda layers: layers.Conv2DTranspose(5, 3, 2, "same"), {"ConvTranspose": 1}),
    "dense": (lambda layers: layers.Dense(5), {"MatMul": 1}),
}


@each_keras
@pytest.mark.parametrize("kind", LAYERS)
def test_bias_batch_norm_and_activation_fold(keras, kind):
    make, steps = LAYERS[kind]
    outcome = check_network(keras, lambda layers, x: normalised(layers, make(layers)(x)))
    outcome.assert_fused(**steps)


LAYERS_1D = {
    "conv": (lambda layers: layers.Conv1D(5, 3, 2, "same"), {"Conv": 1}),
    "causal": (lambda layers: layers.Conv1D(5, 3, padding="causal", dilation_rate=2), {"Conv": 1}),
    "depthwise": (lambda layers: layers.DepthwiseConv1D(3), {"Conv": 1}),
    "transposed": (lambda layers: layers.Conv1DTranspose(5, 3, 2), {"ConvTranspose": 1}),
}


@each_keras
@pytest.mark.parametrize("kind", LAYERS_1D)
def test_one_dimension(keras, kind):
    make, steps = LAYERS_1D[kind]
    outcome = check_network(keras, lambda layers, x: normalised(layers, make(layers)(x)), IMAGE[0])
    outcome.assert_fused(**steps)


@each_keras
def test_a_residual_block(keras):
    def block(layers, x):
        shortcut = layers.BatchNormalization()(layers.Conv2D(6, 1)(x))
        y = normalised(layers, layers.Conv2D(4, 3, use_bias=False)(layers.ZeroPadding2D(1)(x)))
        y = layers.BatchNormalization()(layers.Conv2D(6, 1)(y))
        return layers.ReLU()(layers.Add()([shortcut, y]))

    model = network(keras, block, IMAGE.shape[1:])
    check_layer(model, IMAGE, shapes="static").assert_fused(Conv=3)


@each_keras
def test_an_inverted_residual_block_is_one_step(keras):
    def block(layers, x):
        y = normalised(layers, layers.Conv2D(24, 1, use_bias=False)(x))
        y = normalised(layers, layers.DepthwiseConv2D(3, padding="same", use_bias=False)(y))
        return layers.Add()(
            [x, layers.BatchNormalization()(layers.Conv2D(8, 1, use_bias=False)(y))]
        )

    check_network(keras, block).assert_fused(ConvChain=1)


@each_keras
@pytest.mark.parametrize("cap", [None, 6.0])  # With oneDNN, a plain ReLU joins the batch norm.
def test_pre_activation_takes_no_pass(keras, cap):
    def block(layers, x):
        return layers.Conv2D(5, 3)(layers.ReLU(cap)(layers.BatchNormalization()(x)))

    check_network(keras, block).assert_fused(Conv=1)


@each_keras
def test_prelu_and_pooling(keras):
    def block(layers, x):
        y = layers.PReLU(shared_axes=[1, 2])(layers.Conv2D(5, 3)(x))
        y = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(y))
        return layers.GlobalAveragePooling2D()(y)

    check_network(keras, block).assert_fused(Conv=1, Pool=1, Reduce=1)


@each_keras
@pytest.mark.parametrize(("kind", "dilation"), [("Conv2D", 1), ("Conv2D", 2), ("Conv1D", 1)])
def test_grouped_layers_are_taken_back_from_xla(keras, kind, dilation):
    layer = getattr(keras.layers, kind)(12, 3, groups=4, dilation_rate=dilation)
    x = IMAGE if kind == "Conv2D" else IMAGE[0]
    layer.build(x.shape)
    kernel, bias = randomise(layer).get_weights()
    expected = tf.nn.convolution(np.float64(x), np.float64(kernel), dilations=dilation) + bias
    outcome = check(lambda x: tf.nn.relu(layer(x)), x, expected=tf.nn.relu(expected))
    outcome.assert_fused(Conv=1, Elementwise=1, regions=2)


@pytest.mark.slow
@each_keras
def test_grouped_layers_with_channels_first_stay_with_xla(keras):
    layer = keras.layers.Conv2D(6, 3, groups=3, data_format="channels_first")
    outcome = check_layer(layer, IMAGE, call=lambda layer, x: tf.tanh(layer(x)) * 2 + 1)
    assert "Conv" not in outcome.steps


@pytest.mark.parametrize("shapes", ["static", ANY_SIZE])
@pytest.mark.parametrize("shared", [False, True])
def test_a_convolution_makes_its_input_unless_others_read_it(shapes, shared):
    def dense_block(x, grow, scale, shift, shrink):
        joined = tf.concat([x, tf.nn.conv2d(x, grow, 1, "SAME")], -1, name="join")
        active = tf.nn.relu(joined * scale + shift)
        y = tf.nn.conv2d(active, shrink, 1, "SAME")
        return (y, active) if shared else y

    weights = weight(3, 3, 8, 5), weight(13), weight(13, seed=2), weight(1, 1, 13, 4)
    outcome = check(dense_block, IMAGE, *weights, shapes=shapes)
    outcome.assert_fused(Conv=2, **({"Elementwise": 1} if shared else {}))
    assert (("Layout", "join") in outcome.ran) == shared


def test_squeeze_and_excite():
    def block(x, squeeze, excite, project):
        gate = tf.nn.conv2d(tf.reduce_mean(x, [1, 2], keepdims=True), squeeze, 1, "SAME")
        gate = tf.sigmoid(tf.nn.conv2d(tf.nn.silu(gate), excite, 1, "SAME"))
        return tf.nn.conv2d(x * gate, project, 1, "SAME")

    weights = weight(1, 1, 8, 2), weight(1, 1, 2, 8), weight(1, 1, 8, 4)
    outcome = check(block, IMAGE, *weights, shapes=ANY_SIZE)
    outcome.assert_fused(Conv=3, Reduce=1)


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("gated", [False, True])
def test_a_depthwise_convolution_sums_its_rows_on_the_way(expanded, gated):
    def block(x, expand, depthwise):
        x = tf.nn.conv2d(x, expand, 1, "SAME") if expanded else x
        y = tf.nn.silu(tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, "SAME"))
        mean = tf.reduce_mean(y, [1, 2], keepdims=gated)
        return y * mean if gated else mean

    outcome = check(block, IMAGE, weight(1, 1, 8, 8), weight(3, 3, 8, 1), shapes=ANY_SIZE)
    steps = {"ConvChain" if expanded else "Conv": 1, "Reduce": 1}
    outcome.assert_fused(**steps, **({"Elementwise": 1} if gated else {}))


@pytest.mark.parametrize("shared", [False, True])
def test_a_pooling_reads_the_parts_of_a_concatenation(shared):
    def inception(x, grow, shrink):
        joined = tf.concat([x, tf.nn.conv2d(x, grow, 1, "SAME")], -1, name="join")
        branches = tf.nn.max_pool2d(joined, 3, 1, "SAME"), tf.nn.conv2d(joined, shrink, 1, "SAME")
        return (*branches, joined) if shared else branches

    outcome = check(inception, IMAGE, weight(3, 3, 8, 5), weight(1, 1, 13, 4), shapes=ANY_SIZE)
    outcome.assert_fused(Conv=2, Pool=1)
    assert (("Layout", "join") in outcome.ran) == shared


RESAMPLINGS = {
    "enlarge": lambda x: tf.image.resize(x, [18, 25]),
    "shrink": lambda x: tf.nn.avg_pool2d(x, 2, 2, "SAME"),
    "blur": lambda x: tf.nn.avg_pool2d(x, 3, 1, "SAME"),
    "maximum": lambda x: tf.nn.max_pool2d(x, 2, 2, "SAME"),
}


@pytest.mark.parametrize(
    ("name", "taps", "written_first", "runs_first"),
    [
        ("enlarge", 1, False, True),
        ("enlarge", 1, True, True),
        ("enlarge", 3, False, False),
        ("shrink", 1, True, False),
        ("shrink", 1, False, False),
        ("blur", 1, False, True),
        ("maximum", 1, True, True),
    ],
)
def test_a_1x1_convolution_runs_on_the_cheaper_side(name, taps, written_first, runs_first):
    resample, w, bias = RESAMPLINGS[name], weight(taps, taps, 8, 5), weight(5)

    def layers(x):
        if written_first:
            return tf.nn.relu(resample(tf.nn.conv2d(x, w, 1, "SAME")) + bias)
        return tf.nn.relu(tf.nn.conv2d(resample(x), w, 1, "SAME") + bias)

    outcome = check(layers, IMAGE, expected=layers(IMAGE))
    outcome.assert_fused(Conv=1, **{"Resize" if name == "enlarge" else "Pool": 1})
    first = next(kind for kind, _ in outcome.ran if kind in outcome.steps)
    assert (first == "Conv") == runs_first


@pytest.mark.parametrize("taps", [(3, 3), (2, 5)])
@pytest.mark.parametrize("padding", ["same", "valid"])
@each_keras
def test_a_transposed_convolution_without_strides_is_an_ordinary_one(keras, taps, padding):
    outcome = check_network(
        keras, lambda layers, x: layers.Conv2DTranspose(5, taps, padding=padding)(x)
    )
    outcome.assert_fused(Conv=1)


def test_a_transposed_convolution_still_checks_the_shape_that_it_is_given():
    w = weight(3, 3, 5, 8)

    def layer(x):
        return tf.nn.conv2d_transpose(x, w, [2, 9, 10, 5], 1)

    check(layer, IMAGE, shapes=ANY_SIZE, expected=layer(IMAGE)).assert_fused(ConvTranspose=1)
    with pytest.raises(tf.errors.InvalidArgumentError):
        as_graph(layer, IMAGE, shapes=ANY_SIZE)(IMAGE[:, 1:])


def test_folded_statistics_follow_updates():
    w, mean, variance = weight(3, 3, 8, 5), weight(5), tf.Variable(tf.ones(5))

    def layer(x):
        y = tf.nn.conv2d(x, w, 1, "SAME")
        return tf.compat.v1.nn.fused_batch_norm(
            y, tf.ones(5), tf.zeros(5), mean, variance, epsilon=0.5, is_training=False
        )[0]

    check(layer, IMAGE, expected=layer(IMAGE)).assert_fused(Conv=1)
    graph = as_graph(layer, IMAGE)
    for variable in (mean, variance, w, variance):
        graph(IMAGE)
        variable.assign_add(tf.ones_like(variable))
        assert_close(graph(IMAGE), layer(IMAGE))


def test_batch_norm_in_training_is_left():
    def layer(x):
        return tf.compat.v1.nn.fused_batch_norm(x, tf.ones(8), tf.zeros(8))[0]

    check(layer, IMAGE, expected=layer(IMAGE)).assert_fused(regions=0, left=["FusedBatchNormV3"])


@pytest.mark.parametrize(
    ("pads", "value", "folds"),
    [
        ([[0, 0], [0, 2], [1, 0], [0, 0]], 0, True),
        ([[0, 0], [0, 2], [1, 0], [0, 0]], 3, False),
        ([[0, 0], [1, 1], [1, 1], [1, 0]], 0, False),
        ([[1, 0], [1, 1], [1, 1], [0, 0]], 0, False),
    ],
)
def test_only_zeros_around_the_image_fold(pads, value, folds):
    def layer(x, w):
        padded = tf.pad(x, pads, constant_values=value, name="padding")
        return tf.nn.leaky_relu(tf.nn.conv2d(padded, w, 2, "VALID"), 2.0)

    outcome = check(layer, IMAGE, weight(3, 3, 8 + pads[3][0], 5))
    outcome.assert_fused(Conv=1)
    assert (("Layout", "padding") in outcome.ran) != folds


def test_a_residual_broadcasts():
    def layer(x, w, residual):
        return tf.nn.relu(tf.nn.conv2d(x, w, 1, "SAME") + residual)

    outcome = check(layer, IMAGE, weight(1, 1, 8, 8), random(2, 1, 1, 8), shapes="rank")
    outcome.assert_fused(Conv=1)


@pytest.mark.parametrize("source", ["computed", "fed", "constant", "variable"])
def test_a_residual_that_others_read_is_not_overwritten(source):
    ones = np.ones((1, 16, 16, 8), np.float32)
    w, variable = tf.Variable(tf.fill((1, 1, 8, 8), 0.25)), tf.Variable(ones)

    def layer(x):
        kept = {"computed": tf.nn.relu(x), "fed": x, "constant": ones, "variable": variable}[source]
        return tf.nn.relu(tf.nn.conv2d(x, w, 1, "SAME") + 1 + kept), tf.identity(kept)

    graph, x = as_graph(layer, ones), tf.constant(ones)
    for _ in range(2):
        with kernel_calls() as calls:
            assert_close(graph(x), (4 * ones, ones), 0)
        assert calls["_ZentfConv"] > 0


def test_one_graph_serves_every_size():
    w = weight(3, 3, 8, 8)

    def layer(x):
        return tf.nn.max_pool2d(tf.nn.conv2d(x, w, 1, "SAME") + x, 2, 2, "SAME")

    graph = as_graph(layer, IMAGE, shapes=ANY_SIZE)
    for size in [(1, 1, 1), (3, 17, 5), (0, 4, 4), (1, 30, 31)]:
        x = tf.constant(random(*size, 8))
        with kernel_calls() as calls:
            assert_close(graph(x), layer(x), 2e-5)
        assert calls["_ZentfRegion"] == 1
