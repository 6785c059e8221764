"""Writes an exported model. docs/export-format.md defines the file, and the library reads it."""

import ctypes
import errno
import json
import os
import secrets
import shutil
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zentf import _library
from zentf._saved.faults import is_exported

VERSION = 1

STORED_TYPES = {
    "float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8", "uint8": "U8",
    "int32": "I32", "int64": "I64", "bool": "BOOL",
}  # fmt: skip
_CACHE_LINE = 64
_CHECKSUM_BYTES = 8


def check_target(path: Path) -> None:
    """Raise an OSError unless an exported model may be written there."""
    if os.path.lexists(path) and not is_exported(path):
        reason = "It is not an exported model, so it is not overwritten"
        raise FileExistsError(errno.EEXIST, reason, str(path))
    folder = path.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Its folder does not exist", str(path))
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "Its folder is not writable", str(path))


def write(path: Path, functions: Sequence[Any], tensors: Mapping[str, np.ndarray]) -> None:
    """The file appears whole or not at all. A process that has loaded an older one keeps that."""
    target = path.resolve()
    temporary = target.with_name(f".zentf-{secrets.token_hex(8)}.tmp")
    # The format allows no gaps. In this order each tensor is aligned as far as its size allows,
    # and the small ones, which every call reads, share pages.
    order = sorted(
        tensors, key=lambda n: (-np.gcd(tensors[n].nbytes, _CACHE_LINE), -tensors[n].nbytes)
    )
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(_header(functions, {name: tensors[name] for name in order}))
            for name in order:
                file.write(np.ascontiguousarray(tensors[name]).reshape(-1).view(np.uint8).data)
            file.flush()
            file.write(checksum(temporary, file.tell()))
            file.flush()
            os.fsync(file.fileno())
        check_target(path)
        temporary.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def checksum(path: Path, size: int) -> bytes:
    """Return the bytes that end a file whose first `size` bytes have been written."""
    value = ctypes.c_uint64()
    function = _library.load().zentf_private_checksum
    if function(os.fsencode(path), ctypes.c_int64(size), ctypes.byref(value)):
        raise OSError(errno.EIO, _library.text("error"))
    return bytes(value)


def _header(functions: Sequence[Any], tensors: Mapping[str, np.ndarray]) -> bytes:
    compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
    metadata = {"format": "zentf", "version": str(VERSION), "functions": compact(functions)}
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in (*tensors.items(), ("checksum", np.empty(_CHECKSUM_BYTES, np.uint8))):
        offsets = [end, end := end + array.nbytes]
        dtype = STORED_TYPES[array.dtype.name]
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    text = compact(entries).encode()
    text += b" " * (-(len(text) + 8) % _CACHE_LINE)
    return struct.pack("<Q", len(text)) + text
