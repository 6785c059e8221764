"""Whether the weights are still those with which a model was calibrated."""

import ctypes
import hashlib
import weakref
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from zentf import _library
from zentf._call import private


class Weights:
    """The plugin watches them at each call. Only after a write are their values read again, since
    the write may have restored them, as loading the same checkpoint does.
    """

    def __init__(self, handles: Sequence[tf.Tensor]) -> None:
        self._handles = list(handles)
        self._watch, self._digest = self._read()

    def are_unchanged(self) -> bool:
        if not self._handles or self._watch.has_seen_no_write():
            return True
        watch, digest = self._read()
        if digest == self._digest:
            self._watch = watch
        return digest == self._digest

    def _read(self) -> tuple["_Watch", bytes]:
        values = []
        for handle in self._handles:
            tf.raw_ops.DisableCopyOnRead(resource=handle)  # Else a read would give a copy.
            dtype = private.variable_type(handle)
            values.append(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))
        watch, digest = _Watch(self._handles, values), hashlib.sha256()
        for value in values:
            digest.update(np.asarray(value).tobytes())
        return watch, digest.digest()


class _Watch:
    """tensorflow_plugin/tf_ops/weight_watch.h has the other side."""

    def __init__(self, handles: list[tf.Tensor], values: list[tf.Tensor]) -> None:
        library = _library.load()
        self._are_unchanged, self._address = library.zentf_private_are_unchanged, ctypes.c_void_p()
        if handles:
            types = [value.dtype.as_datatype_enum for value in values]
            attributes = ("N", len(handles), "T", types)
            [address] = private.execute("", "_ZentfWatchVariables", handles + values, attributes, 1)
            self._address = ctypes.c_void_p(int(address))
            weakref.finalize(self, library.zentf_private_end_watch, self._address).atexit = False

    def has_seen_no_write(self) -> bool:
        return bool(self._address and self._are_unchanged(self._address))
