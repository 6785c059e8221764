"""Write the model of a new version of the format, and stock's answers for it. Old ones are kept.

It has every kind of node, tensor and nest that the format treats specially.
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


def main():
    path = Path(__file__).parent / f"{VERSION}.zentf"
    assert not path.exists(), "a version's file is never written again"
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


if __name__ == "__main__":
    main()
