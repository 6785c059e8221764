"""The engine's models, run on PyTorch's tensors. engine/api/graph_api.h has the C side."""

import array
import ctypes
import functools
import struct
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from zentf import _library


class Type(NamedTuple):
    """As engine/base/dtype.h has it."""

    name: str
    number: int


TYPES = {
    torch.float32: Type("Float", 1),
    torch.int32: Type("Int32", 3),
    torch.uint8: Type("UInt8", 4),
    torch.int8: Type("Int8", 6),
    torch.int64: Type("Int64", 9),
    torch.bool: Type("Bool", 10),
    torch.bfloat16: Type("BFloat16", 14),
    torch.float16: Type("Half", 19),
}

_REJECTED, _OUT_OF_MEMORY = 1, 2


class Rejected(Exception):
    """The engine cannot take a graph, or the inputs of a call. It has changed nothing."""


@functools.cache
def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((f"zentf_private_{name}", _library.load()))


@functools.cache
def parallel_for() -> int | None:
    """Return the address of PyTorch's parallel loop, which is in its stable C interface."""
    # A search in a library goes on in those that it needs, wherever they were installed.
    function = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


def layout(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> bytes:
    number = TYPES[dtype].number if dtype in TYPES else 0
    return struct.pack(f"{2 + 2 * len(shape)}q", number, len(shape), *shape, *strides)


def forget_weight(number: int) -> None:
    _function("forget_weight", None, ctypes.c_uint64)(number)


class Model:
    def __init__(self, text: str, precision: Mapping[str, str]) -> None:
        names = [precision.get(name, "").encode() for name in ("weights", "activations")]
        compile_text = _function("compile", ctypes.c_void_p, *[ctypes.c_char_p] * 3, ctypes.c_bool)
        self._handle = compile_text(text.encode(), *names, "calibrated" in precision)
        if not self._handle:
            raise Rejected(_library.text("private_graph_error"))
        free = _function("free_model", None, ctypes.c_void_p)
        weakref.finalize(self, free, self._handle).atexit = False  # Other threads may still call.
        description = _library.json_of("private_describe_model", ctypes.c_void_p(self._handle))
        self.taken: list[dict[str, Any]] = description["taken"]
        self.cached: list[int] = description["cached"]  # The inputs that need keys.
        self.can_split_batch: bool = description["can_split_batch"]
        self._run = _function(
            "run_into", ctypes.c_int, *[ctypes.c_void_p] * 6, ctypes.c_int, ctypes.c_bool
        )
        self._parallel_for = parallel_for()

    def run(
        self,
        layouts: bytes,
        addresses: list[int],
        keys: bytes,
        magnitudes: "array.array[float] | None",
    ) -> None:
        status = self._run(
            self._handle,
            layouts,
            struct.pack(f"{len(addresses)}P", *addresses),
            keys,
            magnitudes and magnitudes.buffer_info()[0],
            self._parallel_for,
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
        )
        if status == _OUT_OF_MEMORY:  # PyTorch's allocator raises this class too.
            raise RuntimeError("zentf: can't allocate memory")
        if status:
            error = _library.text("private_graph_error")
            raise Rejected(error) if status == _REJECTED else RuntimeError(f"zentf: {error}")
