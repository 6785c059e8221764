"""What is wrong with a file, as far as can be told without TensorFlow."""

import os
import zipfile
from pathlib import Path

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_EXPORT_MAGIC = b'{"__metadata__":{"format":"zentf",'  # After the length of the header.
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")  # It has one of them.
_KERAS_FILES = ("config.json", "model.weights.h5")  # An unzipped model has both.


def is_saved_model(path: Path) -> bool:
    return any((path / name).exists() for name in _SAVED_MODEL_FILES)


def is_frozen_graph(path: Path) -> bool:
    return (
        path.suffix.lower() == ".pb" and path.name not in _SAVED_MODEL_FILES and not path.is_dir()
    )


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir() and not is_exported(path)


def is_exported(path: Path) -> bool:
    """Whether it starts as a file from zentf.export does, whatever its name and its version."""
    if file_fault(path):
        return False
    with path.open("rb") as file:
        return file.read(8 + len(_EXPORT_MAGIC))[8:] == _EXPORT_MAGIC


def file_fault(path: Path) -> str | None:
    if not path.exists():
        return "no such file or folder"
    if not path.is_file():
        return "not a file"
    if not os.access(path, os.R_OK):
        return "no permission to read it"
    return "the file is empty" if path.stat().st_size == 0 else None


def zip_fault(path: Path, kind: str) -> str | None:
    return None if zipfile.is_zipfile(path) else f"the file is cut short, or is not a {kind} file"


def _folder_fault(path: Path) -> str | None:
    needed = [name for name in _SAVED_MODEL_FILES if (path / name).exists()][:1] or _KERAS_FILES
    if not any((path / name).exists() for name in needed):
        return "not a model: the folder has no saved_model.pb, and no config.json from Keras"
    for name in needed:
        if fault := file_fault(path / name):
            return f"{name}: {fault}"
    return None


def model_fault(path: Path) -> str | None:
    if path.is_dir():
        return _folder_fault(path)
    if fault := file_fault(path):
        return fault
    if is_exported(path):
        return None
    if path.name in _KERAS_FILES and all(path.with_name(name).exists() for name in _KERAS_FILES):
        return "give the Keras model's folder, not this file in it"
    if path.suffix.lower() == ".keras":
        return zip_fault(path, ".keras")
    if path.suffix.lower() in (".h5", ".hdf5"):
        with path.open("rb") as file:
            return None if file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC else "not an HDF5 file"
    if path.name in _SAVED_MODEL_FILES:
        return "give the SavedModel's folder, not this file in it"
    if is_frozen_graph(path):
        return None
    if is_onnx(path):
        return "an ONNX file runs under ONNX Runtime; open it with zentf.onnx_session"
    if path.suffix.lower() == ".zentf":
        return "not a model from zentf.export, or its start is damaged or cut short"
    return (
        "not a SavedModel folder, a Keras folder, a .keras, .h5 or .pb file, or an exported model"
    )
