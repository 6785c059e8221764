"""Pack the installed plugin, its header and a CMake config into an archive for C++ hosts."""

import argparse
import platform
import shutil
import tempfile
from pathlib import Path

import zentf

ROOT = Path(__file__).resolve().parents[1]


def lay_out(prefix: Path) -> None:
    """Write the archive's contents under `prefix`."""
    headers, cmake = prefix / "include/zentf", prefix / "lib/cmake/zentf"
    headers.mkdir(parents=True, exist_ok=True)
    cmake.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(zentf.library_path(), prefix / "lib/libzentf.so")
    shutil.copy2(ROOT / "tensorflow_plugin/c_api.h", headers)
    shutil.copy(ROOT / "LICENSE", prefix)
    for config in (ROOT / "tools/cmake").iterdir():
        (cmake / config.name).write_text(config.read_text().replace("@VERSION@", zentf.__version__))


def pack(folder: Path) -> Path:
    """Write the archive into `folder`, and return its path."""
    name = f"zentf-cpp-{zentf.__version__}"
    stem = folder.resolve() / f"{name}-linux-{platform.machine()}"
    with tempfile.TemporaryDirectory() as staging:
        lay_out(Path(staging, name))
        return Path(shutil.make_archive(str(stem), "gztar", staging, name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(pack(parser.parse_args().folder))
