"""The models, in ordinary Keras 3 code, each with a function that makes a batch of its inputs."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from benchmarks.ranker import ranker

Inputs = Callable[[np.random.Generator, int], list[np.ndarray]]
Built = tuple[keras.Model, Inputs]


def images(side: int) -> Inputs:
    return lambda rng, n: [rng.standard_normal((n, side, side, 3), dtype=np.float32)]


def application(name: str, side: int = 224, **options: Any) -> Callable[[], Built]:
    make = getattr(keras.applications, name)
    return lambda: (make(weights=None, classifier_activation=None, **options), images(side))


def mlp(x: keras.KerasTensor, widths: list[int], activation: str) -> keras.KerasTensor:
    for width in widths:
        x = layers.Dense(width, activation=activation)(x)
    return x


def bert_base() -> Built:
    ids = keras.Input((128,), dtype="int32")
    mask = keras.Input((128,), dtype="int32")
    positions = layers.Embedding(512, 768)(ops.cumsum(ops.ones_like(ids), axis=1) - 1)
    x = layers.LayerNormalization(epsilon=1e-12)(layers.Embedding(30522, 768)(ids) + positions)
    visible = ops.cast(ops.expand_dims(mask, 1), "bool")
    for _ in range(12):
        attended = layers.MultiHeadAttention(12, 64)(x, x, attention_mask=visible)
        x = layers.LayerNormalization(epsilon=1e-12)(x + attended)
        hidden = layers.Dense(768)(layers.Dense(3072, activation="gelu")(x))
        x = layers.LayerNormalization(epsilon=1e-12)(x + hidden)
    pooled = layers.Dense(768, activation="tanh")(x[:, 0])

    def inputs(rng: np.random.Generator, n: int) -> list[np.ndarray]:
        lengths = rng.integers(96, 129, (n, 1))
        return [
            rng.integers(0, 30522, (n, 128), dtype=np.int32),
            (np.arange(128) < lengths).astype(np.int32),
        ]

    return keras.Model([ids, mask], pooled), inputs


def gpt2_step() -> Built:
    """One decoding step of GPT-2 small over a 256-token key/value cache."""
    token = keras.Input((1,), dtype="int32")
    caches = [keras.Input((12, 256, 64)) for _ in range(24)]
    x = layers.Embedding(50257, 768)(token)
    for layer in range(12):
        qkv = layers.Dense(2304)(layers.LayerNormalization(epsilon=1e-5)(x))
        q, k, v = (
            ops.transpose(ops.reshape(part, (-1, 1, 12, 64)), (0, 2, 1, 3))
            for part in ops.split(qkv, 3, axis=-1)
        )
        k = ops.concatenate([caches[2 * layer], k], axis=2)
        v = ops.concatenate([caches[2 * layer + 1], v], axis=2)
        weights = ops.softmax(ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))) * 0.125)
        heads = ops.reshape(ops.transpose(ops.matmul(weights, v), (0, 2, 1, 3)), (-1, 1, 768))
        x = x + layers.Dense(768)(heads)
        hidden = layers.Dense(3072)(layers.LayerNormalization(epsilon=1e-5)(x))
        x = x + layers.Dense(768)(ops.gelu(hidden, approximate=True))
    logits = layers.Dense(50257, use_bias=False)(layers.LayerNormalization(epsilon=1e-5)(x))

    def inputs(rng: np.random.Generator, n: int) -> list[np.ndarray]:
        cache = [rng.standard_normal((n, 12, 256, 64), dtype=np.float32) for _ in caches]
        return [rng.integers(0, 50257, (n, 1), dtype=np.int32), *cache]

    return keras.Model([token, *caches], logits), inputs


def dlrm() -> Built:
    """DLRM with 26 multi-hot tables, pairwise dot interaction and the MLPerf MLP widths."""
    dense = keras.Input((13,))
    bags = [keras.Input((8,), dtype="int32") for _ in range(26)]
    bottom = mlp(dense, [512, 256, 128], "relu")
    pooled = [ops.sum(layers.Embedding(20000, 128)(bag), axis=1) for bag in bags]
    features = ops.stack([bottom, *pooled], axis=1)
    dots = ops.matmul(features, ops.transpose(features, (0, 2, 1)))
    top = mlp(ops.concatenate([bottom, layers.Flatten()(dots)], 1), [1024, 1024, 512, 256], "relu")

    def inputs(rng: np.random.Generator, n: int) -> list[np.ndarray]:
        ids = [rng.integers(0, 20000, (n, 8), dtype=np.int32) for _ in bags]
        return [rng.standard_normal((n, 13), dtype=np.float32), *ids]

    return keras.Model([dense, *bags], layers.Dense(1, activation="sigmoid")(top)), inputs


class AttentionGRUCell(layers.Layer):
    """DIEN's AUGRU: a GRU whose update gate is scaled by the last input column."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.state_size = units
        self.gates = layers.Dense(2 * units, activation="sigmoid")
        self.candidate = layers.Dense(units, activation="tanh")

    def build(self, shape: tuple[int, int]) -> None:
        for dense in (self.gates, self.candidate):
            dense.build((None, shape[-1] - 1 + self.state_size))

    def call(self, step: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        x, score, h = step[:, :-1], step[:, -1:], states[0]
        reset, update = ops.split(self.gates(ops.concatenate([x, h], 1)), 2, axis=1)
        candidate = self.candidate(ops.concatenate([x, reset * h], 1))
        h = h + score * update * (candidate - h)
        return h, [h]


def dien() -> Built:
    """Deep Interest Evolution Network: two recurrent layers over 100 past items."""
    history = keras.Input((100,), dtype="int32")
    target = keras.Input((1,), dtype="int32")
    items = layers.Embedding(100000, 36)
    query, behaviour = items(target), items(history)
    interest = layers.GRU(36, return_sequences=True)(behaviour)
    tiled = ops.tile(query, (1, 100, 1))
    pairs = ops.concatenate([tiled, interest, tiled - interest, tiled * interest], -1)
    scores = ops.softmax(layers.Dense(1)(mlp(pairs, [80, 40], "sigmoid")), axis=1)
    evolved = layers.RNN(AttentionGRUCell(36))(ops.concatenate([interest, scores], -1))
    joined = ops.concatenate([query[:, 0], ops.sum(behaviour, axis=1), evolved], 1)
    output = layers.Dense(2, activation="softmax")(mlp(joined, [200, 80], "tanh"))

    def inputs(rng: np.random.Generator, n: int) -> list[np.ndarray]:
        return [rng.integers(0, 100000, (n, width), dtype=np.int32) for width in (100, 1)]

    return keras.Model([history, target], output), inputs


def unet() -> Built:
    def block(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    x = image = keras.Input((256, 256, 3))
    skips = []
    for width in (32, 64, 128, 256):
        skips.append(block(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 512)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = block(layers.concatenate([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(21, 1)(x)), images(256)


def lstm() -> Built:
    """A text classifier with two bidirectional layers."""
    ids = keras.Input((80,), dtype="int32")
    x = layers.Embedding(20000, 128)(ids)
    x = layers.Bidirectional(layers.LSTM(128, return_sequences=True))(x)
    x = layers.Bidirectional(layers.LSTM(128))(x)
    model = keras.Model(ids, layers.Dense(5)(x))
    return model, lambda rng, n: [rng.integers(0, 20000, (n, 80), dtype=np.int32)]


def encoder(quantisation: str | None = None) -> Built:
    """About the size of MiniLM."""
    tokens = keras.Input((64,), dtype="int32")
    x = layers.Embedding(8000, 384)(tokens)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(6, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(384)(mlp(x, [1536], "gelu")))
    model = keras.Model(tokens, x)
    if quantisation:
        model.quantize(quantisation)
    return model, lambda rng, n: [rng.integers(0, 8000, (n, 64), dtype=np.int32)]


def mobilenet_v2_qat() -> Built:
    """MobileNetV2's convolutions, with the FakeQuant nodes of quantisation-aware training."""
    quantization = tf.quantization

    class Aware(layers.Layer):
        def __init__(self, shape: tuple[int, ...], stride: int, clamps: bool) -> None:
            super().__init__()
            self._stride, self._clamps = stride, clamps
            self._is_depthwise = shape[-1] == 1
            spread = (2 / np.prod(shape[: 2 if self._is_depthwise else 3])) ** 0.5
            self._kernel = self.add_weight(shape, keras.initializers.RandomNormal(0, spread))

        def call(self, x: tf.Tensor) -> tf.Tensor:
            kernel = tf.convert_to_tensor(self._kernel)
            top = tf.reduce_max(tf.abs(kernel), (0, 1, 2))
            kernel = quantization.fake_quant_with_min_max_vars_per_channel(
                kernel, -top, top, 8, True
            )
            convolve = tf.nn.depthwise_conv2d if self._is_depthwise else tf.nn.conv2d
            x = convolve(x, kernel, [1, self._stride, self._stride, 1], "SAME")
            x, low = (tf.nn.relu6(x), 0.0) if self._clamps else (x, -6.0)
            return quantization.fake_quant_with_min_max_vars(x, low, 6.0)

    x = image = keras.Input((224, 224, 3))
    x = layers.Lambda(lambda x: quantization.fake_quant_with_min_max_vars(x, -4.0, 4.0))(x)
    for layer in keras.applications.MobileNetV2(
        weights=None, include_top=False, input_shape=(224, 224, 3)
    ).layers:
        if hasattr(layer, "kernel"):
            x = Aware(tuple(layer.kernel.shape), layer.strides[0], "project" not in layer.name)(x)
    model = keras.Model(image, layers.GlobalAveragePooling2D()(x))
    return model, lambda rng, n: [rng.standard_normal((n, 224, 224, 3), np.float32)]


def video() -> Built:
    """A 3-D classifier with batch norm and a residual block."""
    x = clip = keras.Input((12, 64, 64, 3))
    for width in (24, 48, 96):
        x = layers.Conv3D(width, 3, padding="same", use_bias=False)(x)
        x = layers.MaxPool3D((2 if width > 24 else 1, 2, 2))(
            layers.ReLU()(layers.BatchNormalization()(x))
        )
    x = x + layers.Conv3D(96, 3, padding="same", activation="relu")(x)
    model = keras.Model(clip, layers.Dense(50)(layers.GlobalAveragePooling3D()(x)))
    return model, lambda rng, n: [rng.standard_normal((n, 12, 64, 64, 3), np.float32)]


def unet_3d() -> Built:
    """Segments a scan, with instance norm."""

    def block(x: keras.KerasTensor, width: int, stride: int = 1) -> keras.KerasTensor:
        x = layers.Conv3D(width, 3, stride, padding="same")(x)
        return layers.LeakyReLU(0.01)(layers.GroupNormalization(-1)(x))

    scan = keras.Input((32, 32, 32, 1))
    skips = [block(scan, 16)]
    for width in (32, 64):
        skips.append(block(block(skips[-1], width, 2), width))
    x = skips.pop()
    for skip in reversed(skips):
        x = layers.Conv3DTranspose(skip.shape[-1], 2, 2)(x)
        x = block(layers.concatenate([x, skip]), skip.shape[-1])
    model = keras.Model(scan, layers.Conv3D(3, 1)(x))
    return model, lambda rng, n: [rng.standard_normal((n, 32, 32, 32, 1), np.float32)]


def denoiser() -> Built:
    """The residual blocks of a diffusion U-Net."""
    image, time = keras.Input((32, 32, 4)), keras.Input((128,))

    def block(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        y = layers.Conv2D(width, 3, padding="same")(ops.silu(layers.GroupNormalization(32)(x)))
        y = y + layers.Dense(width)(time)[:, None, None]
        y = layers.Conv2D(width, 3, padding="same")(ops.silu(layers.GroupNormalization(32)(y)))
        return y + layers.Conv2D(width, 1)(x)

    skip = block(layers.Conv2D(96, 3, padding="same")(image), 96)
    low = block(layers.AveragePooling2D(2)(skip), 192)
    x = block(layers.concatenate([layers.UpSampling2D()(low), skip]), 96)

    def inputs(rng: np.random.Generator, n: int) -> list[np.ndarray]:
        return [rng.standard_normal((n, *x.shape[1:]), np.float32) for x in (image, time)]

    return keras.Model([image, time], layers.Conv2D(4, 3, padding="same")(x)), inputs


def retrieval() -> Built:
    """The scores of the 50 best of 100,000 items."""
    query = keras.Input((96,))
    scores = layers.Dense(100_000)(mlp(query, [256, 128], "relu"))
    model = keras.Model(query, ops.top_k(scores, 50)[0])
    return model, lambda rng, n: [rng.standard_normal((n, 96), np.float32)]


def mixed(half: str, build: Callable[[], Built]) -> Callable[[], Built]:
    def built() -> Built:
        keras.config.set_dtype_policy(f"mixed_{half}")
        try:
            return build()
        finally:
            keras.config.set_dtype_policy("float32")

    return built


MODELS: dict[str, Callable[[], Built]] = {
    "resnet50": application("ResNet50"),
    "mobilenet_v2": application("MobileNetV2"),
    "bert_base": bert_base,
    "gpt2_step": gpt2_step,
    "dlrm": dlrm,
    "dien": dien,
    "convnext_tiny": application("ConvNeXtTiny"),
    "densenet121": application("DenseNet121"),
    "efficientnet_b0": application("EfficientNetB0"),
    "efficientnet_v2_b0": application("EfficientNetV2B0"),
    "inception_v3": application("InceptionV3", 299),
    "inception_resnet_v2": application("InceptionResNetV2", 299),
    "mobilenet": application("MobileNet"),
    "mobilenet_v3": application("MobileNetV3Large", input_shape=(224, 224, 3)),
    "nasnet_mobile": application("NASNetMobile"),
    "resnet50_v2": application("ResNet50V2"),
    "vgg16": application("VGG16"),
    "xception": application("Xception", 299),
    "unet": unet,
    "lstm": lstm,
    "video": video,
    "unet_3d": unet_3d,
    "denoiser": denoiser,
    "retrieval": retrieval,
    "ranker": ranker,
    "encoder": encoder,
    "encoder_f16": mixed("float16", encoder),
    "encoder_int8": lambda: encoder("int8"),
    "encoder_int4": lambda: encoder("int4"),
    "mobilenet_v2_qat": mobilenet_v2_qat,
    "resnet50_bf16": mixed("bfloat16", application("ResNet50")),
    "bert_base_bf16": mixed("bfloat16", bert_base),
}
