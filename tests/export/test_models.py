"""Kinds of models export, and give stock's answers at other sizes; or they are refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import zentf
from benchmarks.language_models import Sizes, generator, prompts
from tests.call.common import mlp
from tests.support import assert_close
from tests.support.graphs import random, stock
from tests.support.rewrites import ids, randomise, weight

L = keras.layers


def attention_block():
    x = keras.Input((None, 8))
    y = L.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    return keras.Model(x, L.Dense(8, "gelu")(L.LayerNormalization()(x + y)))


def stack(shape, *layers, dtype="float32"):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *layers])


MODELS = {
    "convolutions": (
        lambda: stack(
            (None, None, 3),
            L.Rescaling(0.5),
            L.Conv2D(8, 3),
            L.BatchNormalization(),
            L.SeparableConv2D(4, 3, activation="relu6"),
            L.GlobalAveragePooling2D(),
        ),
        random(3, 9, 11, 3),
    ),
    "recurrent": (
        lambda: stack(
            (None,),
            L.Embedding(9, 4, mask_zero=True),
            L.Bidirectional(L.LSTM(5, return_sequences=True)),
            L.GRU(3),
            dtype="int32",
        ),
        ids(3, 6, below=9),
    ),
    "dilated": (
        lambda: stack(
            (None, 3),
            L.Conv1D(2, 2, padding="causal", dilation_rate=2),
            L.Conv1D(2, 3, 1, "same", dilation_rate=3),
        ),
        random(2, 7, 3),
    ),
    "attention": (attention_block, random(3, 5, 8)),
    "bytes": (
        lambda: stack((4,), L.Rescaling(0.01), L.Dense(2), dtype="uint8"),
        np.eye(4, dtype="u1"),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_keras_models(exported, name):
    make, x = MODELS[name]
    model = randomise(make())
    loaded = exported(model)
    with stock():
        assert_close([loaded(x), loaded(x[:1])], [model(x), model(x[:1])], 2e-5)


def test_the_logits_and_masks_that_keras_attaches_are_no_outputs(exported):
    tokens = keras.Input((None,), dtype="int32")
    words = L.Embedding(9, 4, mask_zero=True)(tokens)
    model = keras.Model(tokens, [L.Dense(3, "softmax")(words), L.Dense(1, "sigmoid")(words), words])
    loaded, x = exported(model), ids(2, 5, below=9)
    assert list(loaded.outputs) == ["output_0", "output_1", "output_2"]
    assert_close(loaded(x), model(x))


def test_branches_and_loops(exported):
    w = weight(4, 4)

    @tf.function(jit_compile=True)
    def function(x, rounds):
        for _ in tf.range(rounds):
            x = tf.tanh(x @ w)
        return x if tf.reduce_sum(x) > 0 else x @ w

    loaded = exported(function, random(2, 4), np.int32(1))
    for x, rounds in ((random(3, 4), 0), (-random(3, 4), 0), (random(1, 4), 5)):
        assert_close(loaded(x, rounds), function.python_function(tf.constant(x), rounds))


def test_channels_first_ops_that_tensorflow_runs_only_on_a_gpu(exported):
    w, x = weight(1, 1, 12, 18), random(2, 4, 6, 3)

    def model(x, form):
        y = tf.nn.conv2d(tf.nn.space_to_depth(x, 2, data_format=form), w, 1, "SAME", form)
        return tf.nn.depth_to_space(y, 3, data_format=form)

    loaded = exported(lambda x: model(x, "NCHW"), tf.TensorSpec([None, 3, 4, 6]))
    assert_close(loaded(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1), model(x, "NHWC"))


def test_float64_on_constants_and_on_positions_is_done_exactly_at_export(exported):
    def model(x):
        distances = tf.range(tf.shape(x)[0]) + 8
        buckets = tf.cast(tf.math.log(distances / 8) / np.log(16) * 8, tf.int32)

        def halve(y):
            return [y * tf.cast(tf.sqrt(tf.constant(0.25, tf.float64)), tf.float32)]

        [y] = tf.while_loop(lambda _: True, halve, [x], maximum_iterations=2)
        return buckets, distances / 3 > 5, y

    loaded, x = exported(model, random(3)), random(3000)
    assert [each.tolist() for each in loaded(x)] == [each.numpy().tolist() for each in model(x)]
    with pytest.raises(ValueError, match="is not in"):
        loaded(np.zeros(70_000))


def test_a_branch_on_a_static_size_is_decided_at_export(exported):
    def model(x):
        width = tf.reduce_min(x.shape[1:])
        shift = tf.cond(width > 4, lambda: tf.constant(2), lambda: tf.constant(0))
        y = tf.cond(shift > 0, lambda: tf.roll(x, shift, 1), lambda: tf.atan(x))
        return tf.cond(tf.reduce_sum(x * 0) >= 0, lambda: y, lambda: tf.ones_like(y))

    loaded = exported(model, tf.TensorSpec([2, 5]))
    for x in (random(2, 5), np.full((2, 5), np.nan, np.float32)):
        assert_close(loaded(x), model(x))


def test_a_saved_model_answers_to_its_endpoint_and_its_signature(exported, tmp_path):
    model, x = mlp(keras), random(3, 8)
    model.export(tmp_path / "saved", verbose=False)
    loaded = exported(tf.saved_model.load(tmp_path / "saved"))
    assert_close(loaded(x), model(x))
    assert_close(loaded(features=x), {"output_0": model(x)})


def test_a_saved_model_of_tf1_with_reference_variables(exported, tmp_path):
    v1, x, w = tf.compat.v1, random(3, 40), random(40, 20)
    with tf.Graph().as_default(), v1.Session() as session:
        rows = v1.placeholder(tf.float32, [None, 40])
        y = rows @ v1.Variable(w, use_resource=False)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"rows": rows}, {"y": y})
    assert_close(exported(tmp_path / "saved")(rows=x), {"y": x @ w})


def test_a_compiled_model_keeps_its_precision_and_stays_as_it_was(exported):
    model, x = stack((256,), L.Dense(256)), random(2, 256)
    compiled = zentf.compile(model, weights="int8")
    rounded = compiled(x)
    assert_close([exported(compiled)(x), exported(model, weights="int8")(x)], [rounded] * 2)
    assert 1e-4 < np.abs(rounded - exported(model)(x)).max() < 0.1
    assert np.array_equal(compiled(x), rounded)


def test_a_bfloat16_model_takes_and_gives_float32(exported):
    model, x = stack((8,), L.Dense(4, dtype="mixed_bfloat16")), random(3, 8)
    result = exported(model)(x)
    assert result.dtype == np.float32
    assert_close(result, tf.cast(model(x), tf.float32), 2e-2)


def test_a_transformers_encoder(exported):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model = transformers.TFBertModel(config)

    def texts(batch, length):
        mask = np.arange(length) <= np.arange(batch)[:, None] + 2
        return {"input_ids": ids(batch, length, below=50), "attention_mask": np.int32(mask)}

    loaded, inputs = exported(model, dict(reversed(texts(1, 4).items()))), texts(3, 7)
    with stock():
        expected = model(inputs)
    for result in (loaded(inputs), loaded(**inputs), loaded(*inputs.values())):
        assert_close([result.last_hidden_state, result[1]], list(expected.values()))


def test_a_speech_model_from_the_wave_on(exported):
    dense = weight(5, 3)

    def spot(wave):
        power = tf.abs(tf.signal.stft(wave, 50, 20, 60)) ** 2
        bank = tf.signal.linear_to_mel_weight_matrix(8, 31, 8000)
        mfccs = tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(power @ bank + 1))
        return mfccs[..., :5] @ dense

    loaded = exported(tf.function(spot, input_signature=[tf.TensorSpec((None, None))]))
    for wave in (random(2, 200), random(1, 333)):
        assert_close(loaded(wave), spot(wave), 2e-5)


@pytest.mark.parametrize("suppression", ["plain", "padded", "combined"])
def test_a_detector_from_bytes_to_boxes(exported, suppression):
    kernel, head = weight(4, 4, 3, 6), weight(3, 2)

    def suppress(boxes, scores):
        if suppression == "combined":
            batch = boxes[None, :, None], scores[None]
            return tf.image.combined_non_max_suppression(*batch, 3, 5, 0.3)[0][0]
        if suppression == "padded":
            taken = tf.image.non_max_suppression_padded(boxes, scores[:, 0], 5, 0.3, 0.1, True)[0]
        else:
            taken = tf.image.non_max_suppression(boxes, scores[:, 0], 5, 0.3)
        return tf.gather_nd(boxes, taken[:, None])

    def detect(photo):
        image = tf.image.resize(photo, (16, 16), "bicubic", antialias=True) / 32 - 4
        cells = tf.sigmoid(tf.reshape(tf.nn.conv2d(image, kernel, 4, "VALID"), [-1, 6]))
        boxes = suppress(cells[:, :4], cells[:, 4:])
        crops = tf.image.crop_and_resize(image, boxes, tf.zeros(len(boxes), tf.int32), (3, 3))
        return boxes, tf.reduce_mean(crops, [1, 2]) @ head

    loaded = exported(tf.function(detect, [tf.TensorSpec((1, None, None, 3), tf.uint8)]))
    for size in ((40, 30), (9, 21)):
        photo = np.uint8(ids(1, *size, 3, below=256))
        with stock():
            assert_close(loaded(photo), detect(photo), 2e-5)


def test_keras_hubs_generate(exported):
    pytest.importorskip("keras_hub")
    sizes = Sizes(vocabulary=40, layers=1, heads=2, key_heads=1, width=16, hidden=32)
    model = generator("gpt2", sizes)
    model.compile(sampler="greedy")

    def generate(inputs):
        return model.generate(inputs, stop_token_ids=None)

    loaded = exported(generate, prompts("gpt2", 40, [3], 8))
    inputs = prompts("gpt2", 40, [2, 5, 3], 12)
    with stock():
        expected = generate(inputs)
    assert loaded(inputs)["token_ids"].tolist() == expected["token_ids"].tolist()


@pytest.mark.parametrize(
    ("function", "x", "parts"),
    [
        (
            lambda x: tf.linalg.inv(x, name="undo"),
            random(2, 2),
            ["MatrixInverse 'undo'", "before or after"],
        ),
        (lambda x: tf.strings.to_number(x), np.array([b"1"]), ["StringToNumber", "into ids"]),
        (lambda ids: tf.cast(ids / 3, tf.float32), np.int32([7]), ["float64"]),
        (lambda x: tf.tanh(x * x, "wide"), tf.ones(2, tf.float64), ["float32"]),
        (
            lambda x: tf.numpy_function(np.sin, [x], tf.float32),
            random(2),
            ["PyFunc", "TensorFlow's ops"],
        ),
    ],
)
def test_an_op_that_we_lack_is_refused_with_a_remedy(tmp_path, function, x, parts):
    with pytest.raises(ValueError, match="cannot run without TensorFlow") as refusal:
        zentf.export(function, tmp_path / "model", x)
    assert all(part in str(refusal.value) for part in parts), refusal.value
    assert not list(tmp_path.iterdir())


def test_a_model_that_declares_no_inputs_asks_for_an_example(tmp_path):
    with pytest.raises(TypeError, match="needs an example"):
        zentf.export(lambda x: x + 1, tmp_path / "model")
