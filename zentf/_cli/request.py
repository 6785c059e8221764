"""Which model to run and on what, with the checks that need no TensorFlow."""

import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from zentf._cli.process import Failure

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")  # It has one of them.
_KERAS_FILES = ("config.json", "model.weights.h5")  # An unzipped model has both.
_MOST_DIGITS = 18  # What a dimension's 64 bits can always hold.


@dataclass(frozen=True)
class Request:
    model: Path
    signature: str | None = None
    inputs: Path | None = None
    batch: int | None = None
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # "" is the only input.

    def __post_init__(self) -> None:
        if fault := _model_fault(self.model):
            raise Failure(f"{self.model}: {fault}")
        if self.signature and not is_saved_model(self.model):
            raise Failure(f"{self.model}: --signature is for a SavedModel; a Keras model has none")
        if self.inputs is None:
            return
        if self.batch or self.shapes:
            raise Failure(
                f"{self.inputs}: --inputs gives the shapes, so leave out --batch and --shape"
            )
        if fault := _file_fault(self.inputs) or _zip_fault(self.inputs, ".npz"):
            raise Failure(f"{self.inputs}: {fault}")


def is_saved_model(path: Path) -> bool:
    return any((path / name).exists() for name in _SAVED_MODEL_FILES)


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """Read NAME=1,224,224,3 or the same without a name."""
    name, _, sizes = text.rpartition("=")
    parts = [part.strip() for part in sizes.replace("x", ",").split(",")] if sizes else []
    if not all(part.isdecimal() for part in parts):
        raise Failure(f"--shape {text}: expected whole numbers, as in --shape image=1,224,224,3")
    if any(len(part) > _MOST_DIGITS for part in parts):
        raise Failure(f"--shape {text}: a size is too large")
    return name, tuple(map(int, parts))


def _file_fault(path: Path) -> str | None:
    if not path.exists():
        return "no such file or folder"
    if not path.is_file():
        return "not a file"
    if not os.access(path, os.R_OK):
        return "no permission to read it"
    return "the file is empty" if path.stat().st_size == 0 else None


def _zip_fault(path: Path, kind: str) -> str | None:
    return None if zipfile.is_zipfile(path) else f"the file is cut short, or is not a {kind} file"


def _folder_fault(path: Path) -> str | None:
    needed = [name for name in _SAVED_MODEL_FILES if (path / name).exists()][:1] or _KERAS_FILES
    if not any((path / name).exists() for name in needed):
        return "not a model: the folder has no saved_model.pb, and no config.json from Keras"
    for name in needed:
        if fault := _file_fault(path / name):
            return f"{name}: {fault}"
    return None


def _model_fault(path: Path) -> str | None:
    if path.is_dir():
        return _folder_fault(path)
    if fault := _file_fault(path):
        return fault
    if path.name in _KERAS_FILES and all(path.with_name(name).exists() for name in _KERAS_FILES):
        return "give the Keras model's folder, not this file in it"
    if path.suffix.lower() == ".keras":
        return _zip_fault(path, ".keras")
    if path.suffix.lower() in (".h5", ".hdf5"):
        with path.open("rb") as file:
            return None if file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC else "not an HDF5 file"
    if path.name in _SAVED_MODEL_FILES:
        return "give the SavedModel's folder, not this file in it"
    return "not a SavedModel folder, a Keras folder, a .keras file or an .h5 file"
