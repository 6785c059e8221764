"""A ranker as people ship them: sparse and ragged features, and Keras's preprocessing."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

_ITEMS = 50_000
_WIDTH = 32
_NUMBERS = 8
_CATEGORIES = (24, 300, 1000, 2000)
_SPARSE = (False, False, True, True)  # Whether each has weights.
_RAGGED = 4
_MOST_IDS = 20


class Bag(layers.Layer):
    def build(self, _: Any) -> None:
        self.table = self.add_weight(shape=(_ITEMS, _WIDTH), initializer="random_normal")

    def compute_output_shape(self, _: Any) -> tuple[None, int]:
        return None, _WIDTH


class SparseBag(Bag):
    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        indices, shape, *values = inputs
        ids, *weights = (tf.SparseTensor(indices, each, tf.reshape(shape, [2])) for each in values)
        return tf.nn.safe_embedding_lookup_sparse(self.table.value, ids, *weights)


class RaggedBag(Bag):
    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        ids = tf.RaggedTensor.from_row_splits(*inputs, validate=False)
        return tf.reduce_mean(tf.nn.embedding_lookup(self.table.value, ids), axis=1)


def _inputs(rng: np.random.Generator, n: int) -> list[np.ndarray]:
    arrays: list[np.ndarray] = [rng.lognormal(size=(n, _NUMBERS)).astype(np.float32)]
    arrays.append(rng.integers(0, 10**9, (n, 1)))
    arrays += [rng.integers(0, size, (n, 1)) for size in _CATEGORIES]
    arrays.append(rng.integers(0, 500, (n, 5)))
    for weighted in _SPARSE:
        indices = np.argwhere(np.arange(_MOST_IDS) < rng.integers(0, _MOST_IDS + 1, (n, 1)))
        arrays += [indices, np.array([n, _MOST_IDS]), rng.integers(-1, _ITEMS, len(indices))]
        arrays += [rng.random(len(indices), np.float32)] * weighted
    for _ in range(_RAGGED):
        splits = np.cumsum([0, *rng.integers(1, _MOST_IDS + 1, n)])
        arrays += [rng.integers(0, _ITEMS, splits[-1]), splits]
    return arrays


def ranker() -> tuple[keras.Model, Callable[[np.random.Generator, int], list[np.ndarray]]]:
    inputs = []

    def new(*shape: int, dtype: str = "int64") -> keras.KerasTensor:
        inputs.append(keras.Input(shape, dtype=dtype))
        return inputs[-1]

    numbers = new(_NUMBERS, dtype="float32")
    buckets = layers.Discretization(list(np.geomspace(0.1, 10, 15)), output_mode="one_hot")
    # Keras 3.12 does not infer the width of the encoding.
    buckets = layers.Lambda(buckets.call, output_shape=(16,))
    features = [
        layers.Normalization(mean=[1.6] * _NUMBERS, variance=[4.7] * _NUMBERS)(numbers),
        *(buckets(numbers[:, i : i + 1]) for i in range(4)),
        layers.Flatten()(layers.Embedding(_ITEMS, _WIDTH)(layers.Hashing(_ITEMS)(new(1)))),
        *(layers.CategoryEncoding(size, "one_hot")(new(1)) for size in _CATEGORIES),
        layers.CategoryEncoding(500, "multi_hot")(new(5)),
    ]
    for weighted in _SPARSE:
        parts = [new(2), new(), new()]
        features.append(SparseBag()([*parts, new(dtype="float32")] if weighted else parts))
    features += [RaggedBag()([new(), new()]) for _ in range(_RAGGED)]
    x = layers.concatenate(features)
    for width in (256, 128, 64):
        x = layers.Dense(width, activation="relu")(x)
    return keras.Model(inputs, layers.Dense(1, activation="sigmoid")(x)), _inputs
