"""Which sizes a trace may leave open."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

# These handle an unknown size as they do a known one. AutoGraph makes calls for the user's code.
_CAREFUL = ("tensorflow.", "keras.", "tf_keras.", "keras_hub.", "transformers.", "zentf.")
_GO_BETWEEN = "tensorflow.python.autograph."
_READERS = (
    *("__getitem__", "__iter__", "__eq__", "__ne__"),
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


@contextlib.contextmanager
def watching() -> Iterator[list[str]]:
    """Yield a list of the functions that look at an open size in this block, on this thread.

    Such code gets None where a call would give it a number, and may then do something else.
    """
    onlookers: list[str] = []
    thread = threading.get_ident()
    originals = {name: getattr(tf.TensorShape, name) for name in _READERS}
    is_known = originals["is_fully_defined"]

    def watch(name: str) -> Callable[..., Any]:
        def read(shape: tf.TensorShape, *args: Any) -> Any:
            result = originals[name](shape, *args)
            frame = sys._getframe(1)
            if frame.f_code.co_name == "int_shape":  # tf-keras's, which hands the sizes on.
                frame = sys._getframe(2)
            module = frame.f_globals.get("__name__", "")
            if module.startswith(_CAREFUL) and not module.startswith(_GO_BETWEEN):
                return result
            is_open = result is None if name == "__getitem__" else not is_known(shape)
            if is_open and threading.get_ident() == thread:
                onlookers.append(frame.f_code.co_name)
            return result

        return read

    own = [name for name in _READERS if name in vars(tf.TensorShape)]
    for name in own:
        setattr(tf.TensorShape, name, watch(name))
    try:
        yield onlookers
    finally:
        for name in own:
            setattr(tf.TensorShape, name, originals[name])
