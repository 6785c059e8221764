"""The build without Bazel: the same sources and flags, given straight to the C++ compiler."""

import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PLUGIN = Path("tensorflow_plugin", "libzentf.so")
MODULE = Path("zentf", "_zentf.so")
SOURCE_FOLDERS = ("engine", "tensorflow_plugin", "onnxruntime_plugin")


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Unit:
    """One run of the compiler."""

    source: Path
    flags: tuple[str, ...]


def read_flags(root: Path) -> dict[str, Any]:
    return runpy.run_path(str(root / "tools" / "bazel" / "flags.bzl"))


def common_flags(root: Path) -> tuple[str, ...]:
    return (*read_flags(root)["COPTS"], f"-I{root}")


def plugin_units(root: Path) -> list[Unit]:
    """List the plugin's objects, those that run on any CPU first.

    Of the copies of an inline function, the linker keeps the first.
    """
    folders = [root / name for name in SOURCE_FOLDERS]
    flags, common = read_flags(root), common_flags(root)
    dispatch = root / "engine" / "microkernels" / flags["DISPATCH"]
    entry_points = sorted(source for folder in folders for source in folder.glob("*.cc"))
    units = [Unit(source, common) for source in (*entry_points, dispatch)]
    for layer in sorted(layer for folder in folders for layer in folder.glob("*/")):
        # Each is one unit, as in layers.bzl.
        if layer != dispatch.parent and (sources := sorted(layer.rglob("*.cc"))):
            units.append(Unit(sources[-1], (*common, *(f"-include{s}" for s in sources[:-1]))))
    isas = [flags["PORTABLE_COPTS"]]
    if platform.machine() == "x86_64":
        isas += flags["X86_COPTS"].values()
    kernels = sorted(set(dispatch.parent.glob("*.cc")) - {dispatch})
    return units + [Unit(source, (*common, *isa)) for isa in isas for source in kernels]


def module_unit(root: Path) -> Unit | None:
    """Describe the Python module's object, or nothing if Python's headers are not installed."""
    import pybind11

    python = Path(sysconfig.get_path("include"))
    if not (python / "Python.h").exists():
        return None
    includes = (f"-isystem{python}", f"-isystem{pybind11.get_include()}")
    return Unit(root / "zentf" / "bindings.cc", (*common_flags(root), *includes))


def run_compiler(*args: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise BuildError(
            f"zentf needs a C++20 compiler, and {compiler[0]} is not on PATH. Set CXX."
        )
    command = [*compiler, *map(str, args), *shlex.split(os.environ.get("CXXFLAGS", ""))]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise BuildError(f"{shlex.join(command)}\n{result.stderr}")


def compile_all(units: list[Unit], folder: Path) -> dict[Unit, Path]:
    objects = {unit: folder / f"{index}.o" for index, unit in enumerate(units)}
    jobs = os.environ.get("MAX_JOBS", "").strip() or str(min(len(os.sched_getaffinity(0)), 16))
    if not jobs.isdecimal() or int(jobs) == 0:
        raise BuildError(f"MAX_JOBS must be a positive whole number, not '{jobs}'.")
    with ThreadPoolExecutor(int(jobs)) as pool:
        # After a failure, map cancels the jobs that have not started.
        list(pool.map(lambda u: run_compiler(*u.flags, "-c", u.source, "-o", objects[u]), units))
    return objects


def build(root: Path, output: Path) -> None:
    """Make PLUGIN and, where it can be built, MODULE under `output`, as in bazel-bin."""
    plugin = root / "tensorflow_plugin"
    units, module = plugin_units(root), module_unit(root)
    objects = compile_all([module, *units] if module else units, output)

    def link(target: Path, parts: list[Unit], *options: str) -> None:
        (output / target).parent.mkdir(exist_ok=True)
        run_compiler("-shared", *(objects[unit] for unit in parts), *options, "-o", output / target)

    options = read_flags(root)["LINKOPTS"]
    link(PLUGIN, units, *options, f"-Wl,--version-script={plugin / 'exports.lds'}")
    if module:
        link(MODULE, [module], "-ldl")
