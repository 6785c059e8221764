"""Opens the model of a Ray example. An exported one brings no TensorFlow into the workers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import zentf

HELP = "a model with one output: a .keras or .h5 file, or an exported one that all nodes can read"

Specs = dict[str, tuple[tuple[int | None, ...], np.dtype[Any]]]


class Opened(NamedTuple):
    score: Callable[[dict[str, np.ndarray]], np.ndarray]
    specs: Specs  # The shape and the type of each input.
    rejections: tuple[type[Exception], ...]  # What it raises for bad inputs.


def open_model(path: Path) -> Opened:
    return _open_keras(path) if path.suffix in (".keras", ".h5", ".hdf5") else _open_exported(path)


def _open_exported(path: Path) -> Opened:
    model = zentf.load(path)  # It travels as its path, and the workers on a node share its memory.

    def score(inputs: dict[str, np.ndarray]) -> Any:
        result = model(inputs)
        while isinstance(result, dict | list | tuple):
            result = next(iter(result.values() if isinstance(result, dict) else result))
        return result

    specs = {name: (spec.shape or (), spec.dtype) for name, spec in model.inputs.items()}
    return Opened(score, specs, (ValueError,))


def _open_keras(path: Path) -> Opened:
    import keras
    import tensorflow as tf

    original = keras.saving.load_model(path, compile=False)
    inputs = {x.name: x for x in original.inputs}
    model = zentf.compile(keras.Model(inputs, original.outputs[0]))  # It travels with its weights.
    specs = {name: (x.shape, np.dtype(x.dtype)) for name, x in inputs.items()}
    return Opened(model, specs, (ValueError, tf.errors.InvalidArgumentError))
