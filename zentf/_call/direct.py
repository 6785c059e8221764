"""Calls a function that is one region, straight from NumPy's memory.

tensorflow_plugin/direct_call_api.h has the other side.
"""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from zentf import _arrays, _library
from zentf._call import private

_TYPES = (tf.float32, tf.bfloat16, tf.float16, tf.int8, tf.uint8, tf.int32, tf.int64, tf.bool)
_OUT_OF_MEMORY = 2  # The status of a call that must not be repeated.


class Direct:
    def __init__(self, variables: list[tf.Tensor], results: Sequence[tf.DType]) -> None:
        library = _library.load()
        [mark] = private.execute("", "_ZentfOpenCall", variables, ("N", len(variables)), 1)
        self.mark = int(mark)
        weakref.finalize(
            self, library.zentf_private_close, ctypes.c_int64(self.mark)
        ).atexit = False
        library.zentf_private_find.restype = ctypes.c_void_p
        self._address = library.zentf_private_find(ctypes.c_int64(self.mark))
        dtypes = [np.dtype(dtype.as_numpy_dtype) for dtype in results]
        self._call = _arrays.Call(library.zentf_private_call, dtypes)
        self._result_count = len(results)
        self._captures: list[np.ndarray] = []

    def capture(self, tensors: Sequence[tf.Tensor]) -> None:
        """They follow the arguments of every call, and are read where they lie."""
        self._captures = [np.asarray(x) for x in tensors]

    @staticmethod
    def handles(dtypes: Sequence[tf.DType]) -> bool:
        return _library.active() and all(dtype in _TYPES for dtype in dtypes)

    def describe(self, dtypes: Sequence[tf.DType], shapes: Sequence[Sequence[int]]) -> bytes:
        dtypes = [*dtypes, *(tf.as_dtype(x.dtype) for x in self._captures)]
        return _arrays.describe(
            (self._address, len(dtypes), self._result_count),
            (dtype.as_datatype_enum for dtype in dtypes),
            (*shapes, *(x.shape for x in self._captures)),
        )

    def run(self, description: bytes, arrays: list[np.ndarray]) -> list[Any] | None:
        """None if TensorFlow must make this call."""
        results = self._call.run(description, arrays + self._captures)
        if results == _OUT_OF_MEMORY:
            raise tf.errors.ResourceExhaustedError(None, None, "zentf ran out of memory")
        return None if isinstance(results, int) else results
