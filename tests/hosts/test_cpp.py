"""The C++ example, built from the archive as a user would."""

import os
import re
import shutil
import subprocess

import numpy as np

from benchmarks.hosts import build_cpp_example
from examples import wide_and_deep
from tests.support import assert_close
from tools import cpp_package


def test_the_example_gives_pythons_scores_on_our_kernels(tmp_path):
    shutil.unpack_archive(cpp_package.pack(tmp_path), tmp_path / "unpacked")
    [package] = (tmp_path / "unpacked").iterdir()
    serve = build_cpp_example(package, tmp_path / "build")
    wide_and_deep.export(tmp_path)

    def run(*arguments, **env):
        return subprocess.run(
            [serve, *arguments], env=os.environ | env, capture_output=True, text=True, check=False
        )

    def products(**env):
        process = run(tmp_path, **env)
        assert process.returncode == 0, process.stderr
        assert_close(np.loadtxt(process.stdout.splitlines()), np.loadtxt(tmp_path / "scores.txt"))
        return int(re.search(r"ran (\d+) matrix products", process.stdout)[1])

    assert products() >= 4  # Each layer counts once for each shard of the batch.
    assert products(TF_ENABLE_ZENDNN_OPTS="0") == 0
    assert float(run(tmp_path, "8", "0.1").stdout) > 0
    missing = run(tmp_path / "missing")
    assert missing.returncode == 1
    assert "missing" in missing.stderr.splitlines()[-1]
