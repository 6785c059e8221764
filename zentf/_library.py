"""The plugin's C API (tensorflow_plugin/c_api.h). With ctypes, one wheel serves every Python."""

import contextlib
import ctypes
import functools
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MOST_THREADS = 1024

_FILE = Path("tensorflow-plugins", "libzentf.so")


@functools.cache
def find() -> Path:
    """Return the copy installed beside this package or, in a checkout, the first on sys.path."""
    for root in (Path(__file__).parents[1], *map(Path, sys.path)):
        if (root / _FILE).is_file():
            return (root / _FILE).absolute()
    raise FileNotFoundError(
        f"{_FILE} is not installed for {sys.executable}; run `pip install .` in zentf's source"
    )


@functools.cache
def load() -> ctypes.CDLL:
    # The dynamic loader keeps one copy of a file, so this is the very library that TensorFlow uses.
    library = ctypes.CDLL(str(find()))
    library.zentf_op_name.restype = ctypes.c_char_p
    library.zentf_kernel_calls.restype = ctypes.c_uint64
    return library


def text(name: str) -> str:
    """Return the string that the function zentf_<name> gives."""
    function = load()[f"zentf_{name}"]
    function.restype = ctypes.c_char_p
    return str(function(), errors="replace")


def json_of(name: str, *args: Any) -> Any:
    """Return what the function zentf_<name> gives as JSON, or None if it gives a null pointer."""
    function = load()[f"zentf_{name}"]
    function.restype = ctypes.c_char_p
    answer = function(*args)
    return None if answer is None else json.loads(str(answer, errors="replace"))


def active() -> bool:
    return bool(load().zentf_active())


def kernels_are_wanted() -> bool:
    function = load().zentf_private_kernels_are_wanted
    function.restype = ctypes.c_bool
    return bool(function())


def thread_budget() -> int:
    return int(load().zentf_thread_budget())


def cpus() -> list[int]:
    """Return the CPUs that the process may keep busy, in the order in which threads take them."""
    numbers = (ctypes.c_int * MOST_THREADS)()
    return numbers[: load().zentf_private_cpus(numbers)]


def kernel_calls() -> dict[str, int]:
    library = load()
    names = itertools.takewhile(bool, map(library.zentf_op_name, itertools.count()))
    return {name.decode(): library.zentf_kernel_calls(name) for name in names}


@contextlib.contextmanager
def recording() -> Iterator[dict[str, Any]]:
    """Yield a dict that, once the block ends, holds the "graphs" optimised and "steps" run."""
    record: dict[str, Any] = {}
    load().zentf_start_recording()
    try:
        yield record
    finally:
        record.update(json_of("stop_recording"))


def recent_graphs() -> list[dict[str, Any]]:
    """Return the reports on the graphs that were optimised last, oldest first."""
    return list(json_of("private_recent_graphs"))


@contextlib.contextmanager
def rehearsal(topology: tuple[int, ...] | None) -> Iterator[dict[str, Any]]:
    """Yield a dict that, once the block ends, holds the forecast of engine/api/rehearsal.h.

    The block's calls are planned for so many sockets, clusters and cores, or for this machine.
    """
    forecast: dict[str, Any] = {}
    with recording():
        load().zentf_private_rehearse(*(topology or (0, 0, 0)))
        try:
            yield forecast
        finally:
            forecast.update(json_of("private_forecast"))
