"""Which sizes a trace may leave open."""

import contextlib
import dataclasses
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

# These handle an unknown size as they do a known one. AutoGraph makes calls for the user's code.
_CAREFUL = ("tensorflow.", "keras.", "tf_keras.", "keras_hub.", "transformers.", "zentf.")
_GO_BETWEEN = "tensorflow.python.autograph."
# Functions of theirs that hand sizes on.
_RELAYS = ("int_shape", "ndim", "shape")
_PARTS = ("__getitem__", "rank", "ndims")
_READERS = (
    *(*_PARTS, "__iter__", "__eq__", "__ne__", "dims"),
    *("as_list", "is_fully_defined", "num_elements", "is_compatible_with"),
)


def with_open_batch(spec: tf.TypeSpec) -> tf.TypeSpec:
    if not isinstance(spec, tf.TensorSpec) or not spec.shape.rank:
        return spec
    return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype)


def with_open_length(spec: tf.TypeSpec) -> tf.TypeSpec:
    """Also opens the second axis of ids and of sequences. A size of 1 is there to broadcast."""
    spec = with_open_batch(spec)
    if not isinstance(spec, tf.TensorSpec) or spec.shape.rank not in (2, 3):
        return spec
    if spec.shape[1] == 1 or (spec.shape.rank == 2 and spec.dtype.is_floating):
        return spec
    return tf.TensorSpec([None, None, *spec.shape[2:]], spec.dtype)


@dataclasses.dataclass
class Sightings:
    """What the user's code got for an open size, where a call would give it a number."""

    none: bool = False
    tensor: bool = False  # From keras.ops.shape. Most code does the same with either.


@contextlib.contextmanager
def watching() -> Iterator[Sightings]:
    """Note who looks at an open size in this block, on this thread."""
    seen, thread = Sightings(), threading.get_ident()
    originals = {name: value for name, value in vars(tf.TensorShape).items() if name in _READERS}
    is_known = originals["is_fully_defined"]

    def watch(name: str, reader: Callable[..., Any]) -> Callable[..., Any]:
        def read(shape: tf.TensorShape, *args: Any) -> Any:
            result, frame, relay = reader(shape, *args), sys._getframe(1), ""
            while frame.f_code.co_name in _RELAYS and _is_careful(frame) and frame.f_back:
                frame, relay = frame.f_back, frame.f_code.co_name
            if not _is_careful(frame) and threading.get_ident() == thread:
                is_open = result is None if name in _PARTS else not is_known(shape)
                seen.tensor |= is_open and relay == "shape"
                seen.none |= is_open and relay != "shape"
            return result

        return read

    for name, original in originals.items():
        is_property = isinstance(original, property)
        watched = watch(name, original.fget if is_property else original)
        setattr(tf.TensorShape, name, property(watched) if is_property else watched)
    try:
        yield seen
    finally:
        for name, original in originals.items():
            setattr(tf.TensorShape, name, original)


def _is_careful(frame: types.FrameType) -> bool:
    module: str = frame.f_globals.get("__name__", "")
    return module.startswith(_CAREFUL) and not module.startswith(_GO_BETWEEN)
