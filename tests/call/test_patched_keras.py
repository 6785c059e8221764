"""Under zentf.patch_keras() a program does what it did, by the compiled call."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.call.common import mlp, observing, tower_inputs, two_towers
from tests.support import assert_close
from tests.support.frontends import each_keras
from tests.support.graphs import random

pytestmark = each_keras


@pytest.fixture(autouse=True)
def patched():
    zentf.patch_keras()
    yield
    zentf.unpatch_keras()


def unpatched(function):
    zentf.unpatch_keras()
    try:
        return function()
    finally:
        zentf.patch_keras()


def subclass(keras, call, **attributes):
    class Custom(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3)
            for name, value in attributes.items():
                setattr(self, name, value)

        def call(self, x):
            return call(self, x)

    model = Custom()
    unpatched(lambda: model(tf.zeros((1, 8))))
    return model


def test_unpatching_restores_the_class(keras):
    before = unpatched(lambda: dict(vars(keras.Model)))
    zentf.patch_keras()
    assert dict(vars(keras.Model)) != before
    assert unpatched(lambda: dict(vars(keras.Model))) == before


def test_each_way_of_calling(keras):
    model, inputs = two_towers(keras), tower_inputs(70, 4)
    inputs["dense"] = np.float64(inputs["dense"])
    ways = [lambda: model.predict(inputs, verbose=0), lambda: model.predict_on_batch(inputs)]
    for way, regions in zip([*ways, lambda: model(inputs)], [3, 1, 1], strict=True):
        expected = unpatched(way)
        with observing() as counts:
            results = [way(), way()]
        assert counts == {"traces": 1, "tensorflow": 1, "regions": 2 * regions}
        assert_close(results, [expected] * 2)
        assert type(results[1]["score"]) is type(expected["score"])


def test_usual_layers_are_traced_once(keras):
    layers, ids = keras.layers, keras.Input((6,), dtype="int32")
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(layers.Embedding(9, 8)(ids))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    x = layers.BatchNormalization()(layers.Dropout(0.5)(layers.Conv1D(4, 3)(x)))
    model, data = keras.Model(ids, layers.GRU(3)(x)), np.arange(12).reshape(2, 6) % 9
    model.compile("sgd", "mse")
    with observing() as counts:
        results = [model(data), model(data[:1]), model.predict(data, verbose=0), model(data)]
    assert counts["traces"] == 2 and counts["regions"] >= 4
    assert_close(results[3], unpatched(lambda: model(data)))


def test_batches_are_not_merged(keras):
    model, x = subclass(keras, lambda m, x: m.dense(x - tf.reduce_mean(x, 0))), random(10, 8)
    assert_close(model.predict(x, 4, 0), unpatched(lambda: model.predict(x, 4, 0)))


def test_callbacks_and_the_progress_bar(keras, capsys):
    class Log(keras.callbacks.Callback):
        def on_predict_begin(self, logs=None):
            self.events = [dict(self.params)]

        def on_predict_batch_end(self, batch, logs=None):
            self.events.append((batch, type(logs["outputs"]), tuple(logs["outputs"].shape)))

    model, x, logs = mlp(keras), random(70, 8), [Log(), Log()]
    expected = unpatched(lambda: model.predict(x, callbacks=logs[:1]))
    capsys.readouterr()
    with observing() as counts:
        assert_close(model.predict(x, callbacks=logs[1:]), expected)
    assert counts["traces"] == 1 and logs[0].events == logs[1].events
    assert "3/3" in capsys.readouterr().out


def test_jit_compile_comes_to_us(keras):
    model, x = mlp(keras), random(6, 8)
    model.compile(jit_compile=True)
    dataset = tf.data.Dataset.from_tensor_slices(x).batch(4)
    with observing() as counts:
        results = [model.predict(x, verbose=0), model.predict(dataset, verbose=0)]
    assert counts["regions"] == 3
    with observing() as counts:
        assert_close(results, [unpatched(lambda: model.predict(dataset, verbose=0))] * 2)
    assert counts["regions"] == 0


def test_training_and_tapes_are_keras_own(keras):
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dropout(0.5), mlp(keras)])
    x = tf.constant(random(64, 8))
    assert not np.allclose(model(x, training=True), model(x))
    with tf.GradientTape() as tape:
        y = model(x)
    assert all(each is not None for each in tape.gradient(y, model.trainable_variables))
    model.compile("sgd", "mse")
    with observing() as counts:
        for _ in range(3):
            model.fit(x, random(64, 3), verbose=0)
            result = model(x)
    assert counts["traces"] <= 1
    assert_close(result, unpatched(lambda: model(x)))


def test_an_inner_model_learns_of_training_from_the_outer(keras):
    inner = keras.Sequential([keras.Input((8,)), keras.layers.Dropout(0.5)])
    outer = subclass(keras, lambda m, x: m.inner(x), inner=inner)
    assert np.any(outer(tf.ones((8, 8)), training=True) == 0)


def test_changes_are_followed(keras):
    model = subclass(
        keras, lambda m, x: m.dense(x) * m.scale + m.table["shift"], scale=1.0, table={"shift": 0.0}
    )
    x = random(2, 8)
    changes = [
        lambda: setattr(model, "scale", 2.0),
        lambda: model.table.update({"shift": 1.0}),
        lambda: setattr(model.dense, "activation", tf.tanh),
        lambda: model.dense.bias.assign([1, 2, 3]),
    ]
    for change in changes:
        model(x), model(x)
        change()
        result = model(x)
        assert_close(result, unpatched(lambda: model(x)))


def test_a_layer_that_is_added_later(keras):
    model, x = mlp(keras), random(2, 8)
    assert model(x).shape == (2, 3)
    model.add(keras.layers.Dense(5))
    assert model(x).shape == (2, 5)


def test_effects_in_python_happen_at_each_call(keras):
    def call(model, x):
        model.count += 1
        model.seen.append(x)
        return model.dense(x)

    model = subclass(keras, call, count=0, seen=[])
    before = model.count
    for _ in range(3):
        model(random(2, 8))
    assert model.count == len(model.seen) == before + 3
    assert_close(model.seen[before], random(2, 8))
    noisy = subclass(keras, lambda m, x: m.dense(x) + np.random.rand())
    assert len({float(noisy(random(1, 8))[0, 0]) for _ in range(3)}) == 3


def test_losses_of_a_call_are_there_afterwards(keras):
    model = keras.Sequential([keras.Input((8,)), keras.layers.ActivityRegularization(l1=1)])
    for scale in (1, 2):
        model(np.full((1, 8), scale, np.float32))
        assert float(model.losses[0]) == 8 * scale


def test_a_model_that_cannot_be_traced(keras):
    model, x = subclass(keras, lambda m, x: m.dense(np.sort(x.numpy()))), tf.constant(random(2, 8))
    expected = unpatched(lambda: model(x))
    assert_close(model(x), expected)
    with observing() as counts:
        assert_close(model(x), expected)
    assert counts["traces"] == 0


def test_a_wrong_input_gets_keras_error_and_spoils_nothing(keras):
    model = mlp(keras)
    for call in (model, lambda x: model.predict(x, verbose=0)):
        with pytest.raises(ValueError, match="incompatible with the layer"):
            call(random(2, 7))
        with observing() as counts:
            call(random(2, 8)), call(random(2, 8))
        assert (counts["tensorflow"], counts["regions"]) == (1, 2)


def test_saving_and_dropping(keras, tmp_path):
    model, x = mlp(keras), random(2, 8)
    expected = model(x), model.predict(x, verbose=0)
    model.save(tmp_path / "model.keras")
    for copy in (
        keras.models.load_model(tmp_path / "model.keras"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_close(copy(x), expected[0])
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


def test_compile_makes_predict_trace_again(keras):
    factor, x = [1.0], random(2, 8)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Lambda(lambda x: x * factor[0])])
    model.predict(x, verbose=0)
    factor[0] = 4.0
    model.compile()
    assert_close(model.predict(x, verbose=0), 4 * x)


def test_a_models_own_generator_and_a_hook_keep_working(keras):
    noisy = subclass(keras, lambda m, x: x + m.noise.normal(), noise=np.random.default_rng(0))
    assert len({float(noisy(random(1, 8))[0, 0]) for _ in range(3)}) == 3
    seen, x = [], random(2, 8)
    hook = keras.layers.Lambda(lambda x: seen.append(x) or x, output_shape=(8,))
    hooked = keras.Sequential([keras.Input((8,)), hook])
    seen.clear()
    hooked(x), hooked(x)
    assert_close(seen, [x, x])
