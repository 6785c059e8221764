"""Whatever is saved or converted while the plugin is active runs without it."""

import contextlib

import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tests.support import assert_close, kernel_calls, run_snippet
from tests.support.graphs import random

IMAGES = random(2, 8, 8, 3)


@pytest.fixture(scope="module")
def model():
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input(IMAGES.shape[1:]),
            layers.Conv2D(8, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(5, activation="softmax"),
        ]
    )


@pytest.fixture(params=[None, "/CPU:0", "/job:localhost/replica:0/task:0/device:CPU:0"])
def function(request, model):
    """The model as a function that has run on our kernels, with its nodes pinned or not."""

    @tf.function(input_signature=[tf.TensorSpec(IMAGES.shape)], autograph=False)
    def serve(images):
        with tf.device(request.param) if request.param else contextlib.nullcontext():
            return model(images)

    with kernel_calls() as calls:
        serve(IMAGES)
    assert calls["_ZentfConv"] == 1
    return serve


def assert_portable(contents):
    assert b"Conv2D" in contents
    assert b"_Zen" not in contents


def test_keras_export(model, tmp_path):
    with kernel_calls() as calls:
        model.predict(IMAGES, verbose=0)
    assert calls["_ZentfConv"] > 0
    model.export(tmp_path, verbose=False)
    assert_portable((tmp_path / "saved_model.pb").read_bytes())


def test_saved_model(model, function, tmp_path):
    module = tf.Module()
    module.weights, module.serve = [weight.value for weight in model.weights], function
    tf.saved_model.save(module, tmp_path)
    assert_portable((tmp_path / "saved_model.pb").read_bytes())


@pytest.mark.parametrize("aggressive_inlining", [False, True])
def test_freezing(function, aggressive_inlining):
    frozen = convert_variables_to_constants_v2(
        function.get_concrete_function(), aggressive_inlining=aggressive_inlining
    )
    assert_portable(frozen.graph.as_graph_def().SerializeToString())
    assert_close(frozen(tf.constant(IMAGES))[0], function(IMAGES))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("trackable", [False, True])
def test_tflite(model, function, trackable):
    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function()], module if trackable else None
    )
    contents = converter.convert()
    assert b"_Zen" not in contents
    interpreter = tf.lite.Interpreter(model_content=contents)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], IMAGES)
    interpreter.invoke()
    assert_close(
        interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), model(IMAGES)
    )


def test_xla_sees_none_of_our_ops(model):
    with kernel_calls() as calls:
        compiled = tf.function(model, jit_compile=True, autograph=False)(IMAGES)
    assert not calls
    assert_close(compiled, model(IMAGES))


def test_xla_can_train(model):
    def losses(jit_compile):
        copy = keras.models.clone_model(model)
        copy.set_weights(model.get_weights())
        copy.compile("sgd", "mse", jit_compile=jit_compile)
        return [copy.train_on_batch(IMAGES, random(2, 5)) for _ in range(2)]

    assert_close(losses(True), losses(False))


def test_graphs_that_xla_clusters_are_left_to_it():
    run_snippet(
        """
        import numpy as np, tensorflow as tf
        from tests.support import assert_close, kernel_calls
        from tests.support.graphs import as_graph, random

        def layers(x, w, math=tf):
            return math.sin(math.maximum(math.cos(x) @ w + 1, 0)) * 2

        x, w = random(8, 64), random(64, 32)
        graph = as_graph(layers, x, w)
        for _ in range(4):  # A cluster is compiled only once it has run twice.
            with kernel_calls() as calls:
                assert_close(graph(x, w), layers(x.astype(float), w, np))
            assert not calls
        """,
        env={"TF_XLA_FLAGS": "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"},
    )
