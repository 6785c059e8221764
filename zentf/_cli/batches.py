"""A file of examples, cut into a model's calls. Only one batch is in memory at a time."""

import contextlib
import math
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from zentf._arrays import Spec
from zentf._cli import inputs
from zentf._failure import Failure, about

Shape = tuple[int, ...]

_CALIBRATION_BATCH = 16  # Where neither the model nor an example gives a size.


class Batch(NamedTuple):
    arrays: inputs.Arrays
    rows: int
    examples: int  # The rows after these only fill a batch whose size is fixed.


class Examples:
    """The first axis of an array counts examples, unless the model takes just that many rows."""

    def __init__(self, path: Path, model: inputs.Model) -> None:
        self._path, self._specs = path, model.specs
        with about(path), np.load(path, allow_pickle=False) as file:
            self._members = inputs.members(list(file), model)
            self._shapes = {name: _shape(file, each) for name, each in self._members.items()}
            for name, shape in self._shapes.items():
                inputs.check_shape(name, shape, _with_any_length(self._specs[name]))
        self.lengths = {
            name: shape[0]
            for name, shape in self._shapes.items()
            if shape and shape[0] != _fixed_length(self._specs[name])
        }
        sizes = (_fixed_length(self._specs[name]) for name in self.lengths)
        self.fixed_size = next(filter(None, sizes), None)

    def count(self, size: int) -> int:
        """Return the number of examples, which must be fit for batches of that size."""
        with about(self._path):
            for name in self.lengths or self._only_batch(size):
                if (fixed := _fixed_length(self._specs[name])) not in (None, size):
                    raise Failure(
                        f"input '{name}' has a fixed batch size of {fixed}, so it cannot take "
                        f"batches of {size}"
                    )
            if len(set(self.lengths.values())) > 1:
                listed = ", ".join(f"'{name}' has {n}" for name, n in self.lengths.items())
                raise Failure(f"to be cut into batches, inputs need equally many rows: {listed}")
            if 0 in self.lengths.values():
                raise Failure("it holds no examples")
        return next(iter(self.lengths.values()), size)

    def batches(self, size: int) -> Iterator[Batch]:
        count = self.count(size)
        with (
            about(self._path),
            np.load(self._path, allow_pickle=False) as file,
            contextlib.ExitStack() as stack,
        ):
            shared = {
                name: inputs.member(file, member)
                for name, member in self._members.items()
                if name not in self.lengths
            }
            pieces = {
                name: stack.enter_context(
                    contextlib.closing(_pieces(file, self._members[name], size))
                )
                for name in self.lengths
            }
            for start in range(0, count, size):
                examples = min(size, count - start)
                rows = self.fixed_size or examples
                arrays = shared | {name: _filled(next(each), rows) for name, each in pieces.items()}
                yield Batch(inputs.converted(arrays, self._specs), rows, examples)

    def _only_batch(self, size: int) -> list[str]:
        """With nothing to cut, return the input that shows the model's batch size."""
        names = [name for name, shape in self._shapes.items() if shape]
        if not names:
            raise Failure("no input has a first axis, so there are no batches; leave out --batch")
        return [next((name for name in names if self._shapes[name][0] == size), names[0])]


def as_one_call(path: Path, model: inputs.Model) -> Batch:
    if size := Examples(path, model).fixed_size:
        raise Failure(f"{path}: the model's batch size is fixed, so give --batch {size}")
    arrays = inputs.read(path, model)
    lengths = (len(array) for array in arrays.values() if array.ndim)
    rows = _open_length(arrays, model.specs) or next(lengths, 1)
    return Batch(arrays, rows, rows)


def for_calibration(path: Path, model: inputs.Model, example: inputs.Arrays) -> list[inputs.Arrays]:
    """Cut the file into calls as large as the example, which may be empty."""
    examples = Examples(path, model)
    if len(set(examples.lengths.values())) != 1:  # As a sparse feature's values and indices are.
        return [inputs.read(path, model)]
    size = examples.fixed_size or _open_length(example, model.specs) or _CALIBRATION_BATCH
    return [batch.arrays for batch in examples.batches(size)]


def _fixed_length(spec: Spec) -> int | None:
    return spec.shape[0] if spec.shape else None


def _with_any_length(spec: Spec) -> Spec:
    return spec._replace(shape=(None, *spec.shape[1:])) if spec.shape else spec


def _open_length(arrays: inputs.Arrays, specs: Mapping[str, Spec]) -> int | None:
    is_open = (name for name, x in arrays.items() if x.ndim and not _fixed_length(specs[name]))
    return next((len(arrays[name]) for name in is_open), None)


def _filled(array: Any, rows: int) -> Any:
    """Repeat real rows, since made-up ones might be invalid, or widen a calibrated range."""
    return array if len(array) == rows else np.resize(array, (rows, *array.shape[1:]))


def _open(file: Any, member: str) -> IO[bytes]:
    stream: IO[bytes] = file.zip.open(member if member in file.zip.namelist() else f"{member}.npy")
    return stream


def _header(stream: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    """Return an array's shape, whether it is stored column by column, and its type."""
    npy: Any = np.lib.format
    is_short = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
    shape, by_column, dtype = read(stream)
    return shape, by_column, dtype


def _shape(file: Any, member: str) -> Shape:
    with _open(file, member) as stream:
        try:
            return _header(stream)[0]
        except ValueError:
            raise Failure(f"'{member}' is not a NumPy array") from None


def _pieces(file: Any, member: str, size: int) -> Generator[Any, None, None]:
    with _open(file, member) as stream:
        (length, *row), by_column, dtype = _header(stream)
        # Only an array of plain values in row order can be read a few rows at a time.
        whole = inputs.member(file, member) if by_column or dtype.hasobject else None
        for start in range(0, length, size):
            if whole is not None:
                yield whole[start : start + size]
                continue
            shape = (min(size, length - start), *row)
            wanted = math.prod(shape) * dtype.itemsize
            if len(data := bytearray(stream.read(wanted))) < wanted:
                raise Failure(f"'{member}' is cut short")
            yield np.ndarray(shape, dtype, data)
