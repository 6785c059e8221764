"""Test one wheel on each release of TensorFlow: python -m tools.matrix WHEEL [RELEASE...].

Each release is configured and built against, and runs the tests that depend on the release. The
versions of Python and the modes of oneDNN take turns, so that all are covered in one pass.
"""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from configure import ROOT, known_releases

UV = Path(sys.executable).with_name("uv")
TENSORFLOW = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
TESTS = [
    "tests/call",
    "tests/ops",
    "tests/rewrites",
    "tests/hosts/test_eager.py::test_eager_kernels",
    "tests/hosts/test_profiler.py",
    "tests/hosts/test_saved_files.py",
    "tests/test_package.py",
]


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def find_python(version: str) -> str | None:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in (*map(str, pyenv.glob(f"versions/{version}.*/bin/python")), f"python{version}"):
        # A pyenv shim is on PATH even where its version is not chosen, and then fails.
        path = shutil.which(python)
        if path and subprocess.run([path, "--version"], capture_output=True).returncode == 0:
            return path
    return None


def choose_python(versions: list[str], turn: int) -> tuple[str, str]:
    """Return the version whose turn it is, or the next that this machine has, and its path."""
    turn = min(turn, len(versions) - 1)
    for version in versions[turn:] + versions[:turn]:
        if python := find_python(version):
            return version, python
    sys.exit(f"Found none of Python {', '.join(versions)}.")


def test_release(config_file: Path, turn: int, wheel: Path, jobs: int) -> list[str]:
    """Return the release's row of the table."""
    config = json.loads(config_file.read_text())
    version, base_python = choose_python(config["python"], turn // 2)
    onednn = turn % 4 in (1, 2)
    folder = ROOT / "build" / "matrix" / config_file.stem
    python, settings = folder / "bin" / "python", folder / "bazelrc"
    print(f"--- TensorFlow {config['tensorflow']}, Python {version}", flush=True)

    run(UV, "venv", "--quiet", "--clear", "--python", base_python, folder)
    install = (UV, "pip", "install", "--quiet", "--python", python)
    run(*install, f"{TENSORFLOW}=={config['tensorflow']}", "pytest", "pytest-xdist")
    run(*install, "--no-deps", f"tf-keras=={config['tf_keras']}")
    run(*install, wheel)

    run(python, "configure.py", "--output", settings)
    bazel = os.environ.get("BAZEL", "bazel")
    targets = "//tensorflow_plugin:libzentf.so //tests:tf_headers_test"
    options = [line.removeprefix("common ") for line in settings.read_text().splitlines()]
    run("sh", "-c", f"{bazel} test {' '.join(options)} {targets}")

    parallel = [f"--numprocesses={jobs}", "--dist=loadfile"] if jobs > 1 else []
    tests = subprocess.run(
        [python, "-m", "pytest", "--quiet", "--tb=short", "--disable-warnings", *parallel, *TESTS],
        cwd=ROOT,
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": str(int(onednn))},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    print(tests.stdout, flush=True)
    keras = next(folder.glob("lib/*/site-packages/keras-*.dist-info")).stem.split("-")[1]
    counts = ", ".join(
        re.findall(r"\d+ (?:passed|failed|skipped|errors?)", tests.stdout.splitlines()[-1])
    )
    cells = [config["tensorflow"], version, keras, config["tf_keras"], "on" if onednn else "off"]
    return [*cells, counts if tests.returncode == 0 else f"FAILED: {counts}"]


def main() -> None:
    files = [file for _, file in sorted(known_releases().items())]
    named = {file.stem: file for file in files} | {"oldest": files[0], "newest": files[-1]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("releases", nargs="*", help=f"all by default; any of {', '.join(named)}")
    parser.add_argument("--jobs", type=int, default=2, help="processes that run tests")
    args = parser.parse_args()
    if unknown := set(args.releases) - set(named):
        parser.error(f"no release {min(unknown)} in version_configs/")
    chosen = [named[name] for name in args.releases] or files
    rows = [
        test_release(file, files.index(file), args.wheel.absolute(), args.jobs) for file in chosen
    ]
    header = ["TensorFlow", "Python", "Keras", "tf-keras", "oneDNN", "Tests"]
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    sys.exit(any(row[-1].startswith("FAILED") for row in rows))


if __name__ == "__main__":
    main()
