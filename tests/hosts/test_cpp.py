"""The C and C++ examples, built from the archive as a user would."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from benchmarks.hosts import build_cpp_example
from examples import wide_and_deep
from tests.support import ROOT, assert_close
from tools import cpp_package


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    wide_and_deep.export(folder)
    return folder


@pytest.fixture(scope="module")
def package(folder):
    shutil.unpack_archive(cpp_package.pack(folder), folder / "unpacked")
    return next((folder / "unpacked").iterdir())


def test_the_c_example_needs_no_tensorflow(folder, package):
    program, library = folder / "score", package / "lib"
    flags = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{package / 'include'}"
    linking = f"-L{library}", f"-Wl,-rpath,{library}", "-lzentf"
    subprocess.run(["cc", *flags, ROOT / "examples/c/score.c", *linking, "-o", program], check=True)

    def run(model, ids=folder / "ids.txt"):
        command = [program, model, folder / "numbers.txt", ids]
        env = os.environ | {"LD_DEBUG": "libs"}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    process = run(folder / "model.zentf")
    assert process.returncode == 0, process.stderr
    assert_close(np.loadtxt(process.stdout.splitlines()), np.loadtxt(folder / "scores.txt"))
    assert "libzentf" in process.stderr and "libtensorflow" not in process.stderr

    np.savetxt(folder / "large.txt", np.loadtxt(folder / "ids.txt") + 50_000, "%d")
    for failed, cause in (
        (run(folder / "model.zentf", folder / "large.txt"), "is not in [0, 50000)"),
        (run(folder / "missing"), "missing: No such file"),
        (run(folder / "ids.txt"), "ids.txt: it is not a model"),
    ):
        assert (failed.returncode, cause in failed.stderr) == (1, True)


def test_the_example_gives_pythons_scores_on_our_kernels(folder, package):
    serve = build_cpp_example(package, folder / "build")

    def run(*arguments, **env):
        return subprocess.run(
            [serve, *arguments], env=os.environ | env, capture_output=True, text=True, check=False
        )

    def products(**env):
        process = run(folder, **env)
        assert process.returncode == 0, process.stderr
        assert_close(np.loadtxt(process.stdout.splitlines()), np.loadtxt(folder / "scores.txt"))
        return int(re.search(r"ran (\d+) matrix products", process.stdout)[1])

    assert products() >= 4  # Each layer counts once for each shard of the batch.
    assert products(TF_ENABLE_ZENDNN_OPTS="0") == 0
    assert float(run(folder, "8", "0.1").stdout) > 0
    missing = run(folder / "missing")
    assert missing.returncode == 1
    assert "missing" in missing.stderr.splitlines()[-1]
