"""What zentf.load returns."""

import ctypes
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zentf import _arrays, _library
from zentf._arrays import Spec
from zentf._exported import nests
from zentf._exported.binding import Binder
from zentf._failure import Failure

# By the numbers in tensorflow_plugin/c_api.h.
_DTYPES = {1: "float32", 3: "int32", 4: "uint8", 6: "int8", 9: "int64", 10: "bool", 19: "float16"}
_ERRORS: dict[int, type[Exception]] = {1: Failure, 2: ValueError, 3: MemoryError, 4: RuntimeError}

_MOST_DESCRIPTIONS = 1024  # One for each set of shapes.


class Loaded:
    """Is called as the exported model was. See zentf.load.

    `inputs` and `outputs` map each name to its `shape` and `dtype`.
    """

    def __init__(self, path: str | os.PathLike[str], checksum: int | None = None) -> None:
        """A copy in another process checks that the file still has the original's `checksum`."""
        self._path = Path(path).absolute()
        if not self._path.is_dir():
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # For Python's usual OSErrors.
        library, self._handle = _library.load(), ctypes.c_void_p()
        if status := library.zentf_load(os.fsencode(path), ctypes.byref(self._handle)):
            raise _ERRORS[status](_library.text("error"))
        weakref.finalize(self, library.zentf_unload, self._handle).atexit = False
        contents = _json("contents", self._handle)
        self._checksum, self._descriptions = contents["checksum"], contents["functions"]
        if checksum not in (None, self._checksum):
            raise Failure(f"{self._path}: it is no longer the model that was pickled")
        self._functions: dict[int, _Function] = {}
        self._first = self._function(0)
        self.inputs, self.outputs = self._first.inputs, self._first.outputs

    def _function(self, index: int) -> "_Function":
        if index not in self._functions:
            signature = _json("signature", self._handle, index)
            try:
                function = _Function(self._handle, index, self._descriptions[index], signature)
            except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
                raise Failure(f"{self._path}: the file is damaged: {error!r}") from None
            self._functions[index] = function
        return self._functions[index]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self._first
        if kwargs and not args and len(self._descriptions) > 1:
            by_name = self._function(1)
            function = by_name if by_name.binder.has_parameters(kwargs.keys()) else function
        return function.put_together(function.run(function.bind(args, kwargs)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaded, (self._path, self._checksum)

    def __repr__(self) -> str:
        return f"zentf.load({str(self._path)!r})"


class _Function:
    def __init__(
        self,
        handle: ctypes.c_void_p,
        index: int,
        description: Mapping[str, Any],
        signature: Mapping[str, Any],
    ) -> None:
        self.inputs, self.outputs = _specs(signature["inputs"]), _specs(signature["outputs"])
        self.has_state: bool = signature["has_state"]
        self._is_functional = bool(description.get("is_functional"))
        self.binder = Binder(description, self.inputs)
        self.put_together = nests.builder(description["results"])
        self.put_together(range(len(self.outputs)))  # A number out of range shows now.
        self._head = handle.value or 0, index, len(self.inputs)
        self._types = [each["dtype"] for each in signature["inputs"]]
        self._dtypes = [spec.dtype for spec in self.inputs.values()]
        results = [spec.dtype for spec in self.outputs.values()]
        self._run = _arrays.Call(_library.load().zentf_private_run, results).run
        self._words: dict[Any, bytes] = {}

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[np.ndarray]:
        is_plain = self.binder.is_flat and not kwargs and len(args) == len(self._dtypes)
        if is_plain and all([type(each) is np.ndarray for each in args]):  # noqa: C419
            return list(args)
        return list(map(_as_input, self.binder.bind(args, kwargs), self.inputs))

    def run(self, arrays: list[np.ndarray]) -> list[Any]:
        if [each.dtype for each in arrays] != self._dtypes:
            arrays = list(map(_in_type, arrays, self._dtypes, self.inputs))
        shapes = tuple([each.shape for each in arrays])
        results = self._run(self._words.get(shapes) or self._describe(shapes), arrays)
        if isinstance(results, int):
            given = ", ".join(
                f"'{n}' of shape {s}" for n, s in zip(self.inputs, shapes, strict=True)
            )
            hint = f"\nThe inputs were {given}." if _ERRORS[results] is ValueError else ""
            raise _ERRORS[results](_library.text("error") + hint)
        return list(map(_arrays.unwrap_scalar, results))

    def _describe(self, shapes: tuple[tuple[int, ...], ...]) -> bytes:
        adjusted = list(map(self._checked, self.inputs, shapes))
        if len(self._words) >= _MOST_DESCRIPTIONS:
            self._words.clear()
        words = self._words[shapes] = _arrays.describe(self._head, self._types, adjusted)
        return words

    def _checked(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A functional model of Keras's adds or drops a last axis of size 1."""
        spec, candidates = self.inputs[name], [shape]
        if self._is_functional:
            candidates += [(*shape, 1)] if (spec.shape or ())[-1:] == (1,) else []
            candidates += [shape[:-1]] if shape[-1:] == (1,) else []
        for candidate in filter(spec.admits, candidates):
            return candidate
        raise ValueError(f"Input '{name}' has shape {shape}, but the model takes {spec.shape}")


def _as_input(value: Any, name: str) -> np.ndarray:
    if value is None:
        raise ValueError(f"Input '{name}' is None, but the model was exported with an array for it")
    return _arrays.as_array(value, name)


def _in_type(array: np.ndarray, dtype: np.dtype[Any], name: str) -> np.ndarray:
    return array if array.dtype == dtype else _arrays.convert(array, dtype, name)


def _specs(tensors: list[dict[str, Any]]) -> dict[str, Spec]:
    def shape(sizes: list[int] | None) -> tuple[int | None, ...] | None:
        return None if sizes is None else tuple(None if size < 0 else size for size in sizes)

    specs = {x["name"]: Spec(shape(x["shape"]), np.dtype(_DTYPES[x["dtype"]])) for x in tensors}
    if len(specs) != len(tensors):
        raise ValueError("two tensors have one name")
    return specs


def _json(name: str, *args: Any) -> Any:
    answer = _library.json_of(f"private_{name}", *args)
    if answer is None:
        raise Failure(_library.text("error"))
    return answer
