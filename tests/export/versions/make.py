"""Write the models of a new version of the format, and stock's answers. None is written again.

The first has every kind of node, tensor and nest that the format treats specially.
"""

import collections
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import zentf
from zentf._exported.file import VERSION

L = keras.layers
keras.utils.set_random_seed(0)
generator = np.random.default_rng(0)
vision = keras.Sequential(
    [
        keras.Input((None, None, 3)),
        L.Conv2D(4, 3, padding="same"),
        L.BatchNormalization(moving_mean_initializer="uniform"),
        L.DepthwiseConv2D(3, activation="swish"),
        L.MaxPool2D(),
        L.GlobalAveragePooling2D(),
    ]
)
embed, attend, norm = L.Embedding(20, 4), L.MultiHeadAttention(2, 2), L.LayerNormalization()
recur, constant = L.GRU(4), generator.standard_normal((8, 40), np.float32)
half = tf.Variable(np.float16([0.5, 2]))
calls = tf.Variable(0)


def model(inputs):
    words = embed(inputs["ids"])
    words = recur(norm(words + attend(words, words, use_causal_mask=True)))
    scores = tf.concat([vision(tf.cast(inputs["image"], tf.float32) / 255), words], 1) @ constant
    tf.debugging.assert_less(inputs["ids"], 20)
    count = calls.assign_add(1)
    return collections.OrderedDict(
        scores=tf.cond(count > 1, lambda: tf.nn.softmax(scores), lambda: scores),
        best=tf.math.top_k(scores, 2).indices,
        scaled=tf.cast(half, tf.float32) * tf.cast(count, tf.float32),
    )


def write_calibrated(path):
    """One convolution has calibrated ranges, and the other has the model's own."""
    first, second = (
        tf.Variable(generator.normal(0, 0.2, (3, 3, 8, 8)), dtype="float32") for _ in "12"
    )

    def network(x):
        x = tf.quantization.fake_quant_with_min_max_args(tf.nn.conv2d(x, first, 1, "SAME"), -4, 8)
        return tf.nn.conv2d(x, tf.quantization.fake_quant_with_min_max_args(second), 1, "SAME")

    x = generator.standard_normal((4, 6, 6, 8), np.float32)
    zentf.export(network, path, x, activations="int8", calibration=[x])
    np.savez(path.with_suffix(".npz"), x=x, y=network(x))


def write_float32(path):
    arrays = {
        "ids": generator.integers(0, 20, (3, 5), np.int32),
        "image": generator.integers(0, 256, (3, 8, 7, 3), np.uint8),
    }
    answers = {f"{k} {call}": v for call in range(2) for k, v in model(arrays).items()}
    calls.assign(0)
    specs = {
        "ids": tf.TensorSpec([None] * 2, tf.int32),
        "image": tf.TensorSpec([None] * 3 + [3], tf.uint8),
    }
    zentf.export(model, path, specs)
    np.savez(path.with_suffix(".npz"), **arrays, **answers)


def main():
    for name, write in (f"{VERSION}", write_float32), (f"{VERSION}-calibrated", write_calibrated):
        if not (path := Path(__file__).parent / f"{name}.zentf").exists():
            write(path)


if __name__ == "__main__":
    main()
