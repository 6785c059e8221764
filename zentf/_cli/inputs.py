"""A model's inputs, read from a file or made from its signature."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from zentf._arrays import Spec
from zentf._cli.request import Request
from zentf._failure import Failure, about

Arrays = dict[str, Any]

# For dimensions after the first that neither the model nor the user gives.
_IMAGE_SIDE = 224
_LENGTH = 64


class Model(Protocol):
    @property
    def specs(self) -> Mapping[str, Spec]:
        """Strings have the type `object`."""

    @property
    def largest_table(self) -> int:
        """No table of the model has more rows."""

    def resolve(self, names: Collection[str]) -> dict[str, str]:
        """Map the user's names for some inputs to their keys in `specs`. Unknown names stay."""

    def error_on(self, arrays: Arrays) -> str | None:
        """Call the model. The error for an id out of range must state the range."""


def for_request(request: Request, model: Model) -> Arrays:
    return read(request.inputs, model) if request.inputs else make(request, model)


def read(path: Path, model: Model) -> Arrays:
    with about(path), np.load(path, allow_pickle=False) as file:
        arrays = {key: member(file, name) for key, name in members(list(file), model).items()}
        return converted(arrays, model.specs)


def members(names: list[str], model: Model) -> dict[str, str]:
    """Return, for each of the model's inputs, which of a file's arrays it is."""
    specs = model.specs
    found = {key: name for name, key in model.resolve(names).items()}
    if len(found) == len(specs) == 1:
        return dict(zip(specs, names, strict=True))
    if found.keys() != specs.keys():
        raise Failure(f"it holds {sorted(found)}, but the model takes {sorted(specs)}")
    return {key: found[key] for key in specs}


def converted(arrays: Arrays, specs: Mapping[str, Spec]) -> Arrays:
    return {name: _converted(name, arrays[name], spec) for name, spec in specs.items()}


def member(file: Any, name: str) -> Any:
    try:
        return file[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise Failure(
            f"'{name}' is an array of Python objects, which are never unpickled; "
            "save strings as np.array(strings, dtype=bytes), or dtype=str for text"
        ) from None


def make(request: Request, model: Model) -> Arrays:
    """Make random floats, true booleans and, until `with_ids` knows better, integers of zero."""
    specs = model.specs
    with about(request.model):
        keys = model.resolve(request.shapes.keys() - {""})
        given = {keys.get(name, name): shape for name, shape in request.shapes.items()}
        if "" in given:
            if len(specs) != 1:
                raise Failure(f"--shape needs an input's name before '=': {', '.join(specs)}")
            given[next(iter(specs))] = given.pop("")
        if unknown := given.keys() - specs.keys():
            raise Failure(f"no input named '{min(unknown)}'; --shape may name: {', '.join(specs)}")
        shapes = {
            name: given[name] if name in given else _default_shape(name, spec, request.batch or 1)
            for name, spec in specs.items()
        }
        if request.batch and not any(shape[:1] == (request.batch,) for shape in shapes.values()):
            raise Failure(f"--batch {request.batch} does not fit: the first dimensions are fixed")
        rng = np.random.default_rng(0)
        return {name: _filled(name, shapes[name], spec, rng) for name, spec in specs.items()}


def with_ids(model: Model, arrays: Arrays) -> Arrays:
    """Spread each integer input over the table that it indexes. Others, such as masks, become 1."""
    rng = np.random.default_rng(0)
    result = dict(arrays)
    for name, zeros in arrays.items():
        if zeros.dtype.kind not in "iu":
            continue
        first = largest = min(model.largest_table, np.iinfo(zeros.dtype).max)
        # The input may index several tables, and each error names one.
        while (message := model.error_on(arrays | {name: np.full_like(zeros, largest)})) and (
            (rows := re.search(r"is not in \[0, (\d+)\)", message)) and 0 < int(rows[1]) <= largest
        ):
            largest = int(rows[1]) - 1
        ids = rng.integers(largest + 1, size=zeros.shape) if largest < first else zeros + 1
        candidate = result | {name: np.asarray(ids, zeros.dtype)}
        if not model.error_on(candidate):
            result = candidate
    return result


def _type_name(spec: Spec) -> str:
    return "string" if spec.dtype.kind == "O" else spec.dtype.name


def _default_shape(name: str, spec: Spec, batch: int) -> tuple[int, ...]:
    if spec.shape is None:
        raise Failure(f"the rank of input '{name}' is unknown; give --shape {name}=...")
    other = _IMAGE_SIDE if len(spec.shape) == 4 else _LENGTH
    sizes = enumerate(spec.shape)
    return tuple((other if axis else batch) if size is None else size for axis, size in sizes)


def check_shape(name: str, shape: tuple[int, ...], spec: Spec) -> None:
    if not spec.admits(shape):
        raise Failure(f"input '{name}' must have shape {spec.shape}, not {shape}")


def _filled(name: str, shape: tuple[int, ...], spec: Spec, rng: np.random.Generator) -> Any:
    check_shape(name, shape, spec)
    if spec.dtype.kind in "fV":  # bfloat16 is of the kind V.
        return rng.standard_normal(shape, np.float32).astype(spec.dtype)
    if spec.dtype.kind in "iub":
        return np.full(shape, spec.dtype.kind == "b", spec.dtype)
    raise Failure(f"cannot make up {_type_name(spec)} values for input '{name}'; give --inputs")


def _converted(name: str, array: Any, spec: Spec) -> Any:
    if not isinstance(array, np.ndarray):
        raise Failure(f"'{name}' is not a NumPy array")
    check_shape(name, array.shape, spec)
    kinds = {"O": "SU", "c": "biufc"}.get(spec.dtype.kind, "biuf")
    if array.dtype.kind in kinds:
        array = np.char.encode(array, "utf-8") if array.dtype.kind == "U" else array
        cast = array.astype(spec.dtype, order="C", copy=False)
        if spec.dtype.kind in "fVc" or np.array_equal(cast, array):
            return cast
    raise Failure(
        f"input '{name}' must be {_type_name(spec)}, which its {array.dtype} values are not"
    )
