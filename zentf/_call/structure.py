"""Nested values as a list of leaves, and a hashable structure that puts them together again.

It runs at every call, where tf.nest would take longer than a small model.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from zentf._call import private

Structure = tuple[Any, ...]

SCALARS = (bool, int, float, str, bytes)
_LEAF, _CONSTANT, _NEST = "leaf", "constant", "nest"


@dataclasses.dataclass
class Input:
    """An array, tensor or composite tensor, with what the model declares of it."""

    value: Any
    name: str
    declared: tf.TensorSpec | None = None


class Masked(NamedTuple):
    """A tensor and the mask that Keras has hung on it."""

    tensor: Any
    mask: Any


@dataclasses.dataclass(frozen=True)
class _Keyed:
    key: Any
    value: Any = dataclasses.field(compare=False)


def take_apart(value: Any, leaves: list[Any]) -> Structure:
    """Append the leaves. The structure has the types and shapes of those that are not Inputs."""
    kind = type(value)
    if kind is np.ndarray:
        leaves.append(value)
        return _LEAF, value.dtype, value.shape
    if kind is tuple or kind is list:
        return kind, *[take_apart(item, leaves) for item in value]
    if kind is dict:
        return kind, tuple(value), *[take_apart(item, leaves) for item in value.values()]
    if isinstance(value, tf.Tensor):
        mask = private.mask_of(value)
        leaves.append(value)
        leaf = _LEAF, kind, value.dtype.name, None if value.shape.rank is None else (*value.shape,)
        return leaf if mask is None else (Masked, leaf, take_apart(mask, leaves))
    if kind is Input or private.is_composite(value):
        leaves.append(value)
        return (_LEAF,)
    if kind is Masked:
        return kind, *[take_apart(item, leaves) for item in value]
    if tf.nest.is_nested(value):
        blank = tf.nest.map_structure(lambda _: 0, value)
        items = [take_apart(item, leaves) for item in tf.nest.flatten(value)]
        return _NEST, _Keyed((kind, repr(blank)), blank), *items
    return _CONSTANT, _Keyed((kind, _key_of(value)), value)


def _key_of(value: Any) -> Any:
    if type(value) in SCALARS:
        return repr(value)  # It tells 0.0 from -0.0, and NaN equals itself there.
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value


def put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    kind = structure[0]
    if kind is _LEAF:
        return next(leaves)
    if kind is _CONSTANT:
        return structure[1].value
    keyed = kind is dict or kind is _NEST
    items = [put_together(item, leaves) for item in structure[1 + keyed :]]
    if kind is dict:
        return dict(zip(structure[1], items, strict=True))
    if kind is _NEST:
        return tf.nest.pack_sequence_as(structure[1].value, items)
    if kind is Masked:
        if isinstance(items[0], tf.Tensor):
            private.set_mask(*items)
        return items[0]
    return kind(items)
