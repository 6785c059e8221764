"""NumPy arrays on their way into the library and out of it. It needs no TensorFlow.

tensorflow_plugin/array_api.h describes the words that go to and fro.
"""

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zentf import _library

_NUMBERS = "biufV"  # bfloat16 is of the kind V.
_RESULT_WORDS = 12
# A smaller result is copied, so that keeping it pins none of the library's pages.
_LENT_BYTES = 32 << 10
_CONTIGUOUS_AND_ALIGNED = 0x101
_ARRAY_DATA = object.__basicsize__  # PyArrayObject.data is the first field after the header.
_word_at = ctypes.c_size_t.from_address


class Spec(NamedTuple):
    """What a model takes or gives. A size is None if it is open, and so is an unknown shape."""

    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any]

    def admits(self, shape: Sequence[int]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(wanted in (None, size) for wanted, size in zip(self.shape, shape, strict=True))
        )


def has_length(value: Any, length: int) -> bool:
    """Whether it is a list or a tuple of so many items."""
    return isinstance(value, list | tuple) and len(value) == length


def rank_of(value: Any) -> int:
    """The rank that it would have as an array, judging by its first items."""
    if isinstance(value, list | tuple):
        return 1 + rank_of(value[0]) if value else 1
    return len(getattr(value, "shape", ()))


def as_array(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"Input '{name}' is not an array: {error}") from None
    # NumPy's own strings lose their trailing zero bytes.
    is_text = array.dtype.kind in "SU" and not isinstance(value, np.ndarray)
    return np.asarray(value, object) if is_text else array


def convert(value: Any, dtype: np.dtype[Any], name: str) -> np.ndarray:
    """Give numbers another type. Floats may be rounded, but no integer may change."""
    array = np.asarray(value)
    if array.dtype.kind == "O":
        array = as_array(array.tolist(), name)
    if array.dtype.kind not in _NUMBERS + "c" * (dtype.kind == "c") or dtype.kind == "O":
        wanted = "strings" if dtype.kind == "O" else dtype
        raise TypeError(f"Input '{name}' is of type {array.dtype}, but the model takes {wanted}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    if dtype.kind in "biu" and not np.array_equal(converted, array):
        raise ValueError(f"Input '{name}' has values that do not fit the model's type, {dtype}")
    return converted


def unwrap_scalar(array: np.ndarray) -> Any:
    return array if array.ndim else array[()]


def addresses(arrays: Sequence[np.ndarray]) -> list[int]:
    """Five times as fast as `array.ctypes.data`."""
    return [_word_at(id(array) + _ARRAY_DATA).value for array in arrays]


def describe(head: Sequence[int], types: Iterable[int], shapes: Iterable[Sequence[int]]) -> bytes:
    """Return the words of a call: `head`, and then each argument's type, rank and sizes."""
    words = list(head)
    for number, shape in zip(types, shapes, strict=True):
        words += number, len(shape), *shape
    return struct.pack(f"{len(words)}q", *words)


class _Loan:
    """Memory of the library's, as the base of an array.

    The capsule frees the memory. A finalizer would be Python code, in which the exception of a
    signal's handler would be lost, and the memory with it.
    """

    def __init__(self, capsule: object, address: int, size: int) -> None:
        self._capsule = capsule
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}


class Call:
    """A function of the library that takes arrays, and gives arrays of these types."""

    def __init__(self, function: Callable[..., int], dtypes: Sequence[np.dtype[Any]]) -> None:
        library = _library.load()
        self._function, self._discard = function, library.zentf_private_discard
        self._copy = library.zentf_private_copy
        self._copy.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
        keeping_the_gil = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_int)
        self._lend = keeping_the_gil(("zentf_private_lend", library))
        self._dtypes, self._result_count = dtypes, len(dtypes)
        self._words = ctypes.c_int64 * (_RESULT_WORDS * len(dtypes))

    def run(self, description: bytes, arrays: list[np.ndarray]) -> list[Any] | int:
        """Return the results, or the function's status if that is not 0."""
        arrays = [
            x if x.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED else x.copy()
            for x in arrays
        ]
        buffer = self._words()
        data = struct.pack(f"{len(arrays)}P", *addresses(arrays))
        try:
            return self._function(description, data, buffer) or self._take_results(buffer)
        except BaseException:
            # A signal that arrives during the call has its handler run, and raise, just after it.
            self._discard(buffer, self._result_count)
            raise

    def _take_results(self, buffer: Any) -> list[Any]:
        words, results = buffer[:], []
        for index, dtype in enumerate(self._dtypes):
            at = index * _RESULT_WORDS
            address, rank = words[at + 1 : at + 3]
            shape = words[at + 3 : at + 3 + rank]
            if 3 + rank > _RESULT_WORDS:
                shape = (ctypes.c_int64 * rank).from_address(words[at + 3])[:]
            result = np.empty(shape, dtype)
            if result.nbytes <= _LENT_BYTES:
                self._copy(buffer, index, addresses([result])[0])
            else:
                loan = _Loan(self._lend(buffer, index), address, result.nbytes)
                result = np.asarray(loan).view(dtype).reshape(result.shape)
            results.append(result)
        return results
