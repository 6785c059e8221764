#!/usr/bin/env python3
"""Write Bazel's settings for the TensorFlow that this Python has. It asks no questions.

The plugin is one binary for every release. The settings are for what is compiled against a
release's own headers, and for the Python module.
"""

import argparse
import importlib.util
import json
import re
import shlex
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent
Release = tuple[int, int]


def known_releases() -> dict[Release, Path]:
    files = (ROOT / "version_configs").glob("*.json")
    return {(int(file.stem.split(".")[0]), int(file.stem.split(".")[1])): file for file in files}


def package_folder(name: str) -> Path | None:
    """Find a package without importing it, which would load the plugin that was last built."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def release_of(tensorflow: Path) -> Release:
    """Read the release from whichever distribution (tensorflow, tensorflow-cpu...) is installed."""
    for record in sorted(tensorflow.parent.glob("*.dist-info")):
        name = r"(?:tensorflow|tf_nightly)(?:_cpu|_cpu_aws|_aarch64|_rocm)?"
        if match := re.match(name + r"-(\d+)\.(\d+)", record.name):
            return int(match[1]), int(match[2])
    sys.exit(f"Cannot tell which release of TensorFlow is in {tensorflow}. Install it with pip.")


def config_for(release: Release) -> Path:
    known = known_releases()
    oldest, newest = known[min(known)], known[max(known)]
    name = f"TensorFlow {release[0]}.{release[1]}"
    if release < min(known):
        sys.exit(f"{name} is too old. Install {oldest.stem} or newer.")
    if release not in known:
        print(f"{name} is newer than any that zentf was tested on. Treating it as {newest.stem}.")
    return known.get(release, newest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / ".bazelrc.configured")
    output = parser.parse_args().output

    tensorflow = package_folder("tensorflow")
    if tensorflow is None:
        sys.exit(f"{sys.executable} has no TensorFlow. Run `pip install tensorflow-cpu` first.")
    config = config_for(release_of(tensorflow))
    settings = {
        "TENSORFLOW_INCLUDE": tensorflow / "include",
        "TENSORFLOW_DEFINES": ",".join(json.loads(config.read_text())["defines"]),
        "PYTHON_INCLUDE": sysconfig.get_path("include"),
    }
    if pybind11 := package_folder("pybind11"):
        settings["PYBIND11_INCLUDE"] = pybind11 / "include"
    options = [f"--repo_env=ZENTF_{name}={value}" for name, value in settings.items()]
    try:
        output.write_text("".join(f"common {shlex.quote(option)}\n" for option in options))
    except OSError as error:
        sys.exit(f"Cannot write {output}: {error.strerror}.")
    print(f"Wrote {output.name} from version_configs/{config.name}, for {tensorflow}.")


if __name__ == "__main__":
    main()
