"""Loading on other CPUs, and into a TensorFlow that lacks something."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import zentf
from tests.hosts import native, regions
from tests.support import ROOT

needs_qemu = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    path = tmp_path_factory.mktemp("host") / "host"
    return native.compile_to(
        path, "small_host.cc", "unused_functions.cc", flags=["-rdynamic", "-ldl"]
    )


@pytest.fixture
def load(tmp_path):
    """Runs a command that ends in a host. Its region multiplies ones [5,7] by ones [7,3]."""
    steps = [regions.step(regions.constant(np.ones(shape, "f"))) for shape in [(5, 7), (7, 3)]]
    steps.append(regions.step(regions.plain_matmul(), [0, 1]))
    program = tmp_path / "program"
    program.write_bytes(regions.attribute(regions.program(0, steps, [2])))

    def run(*command, isa=""):
        process = subprocess.run(
            [*command, zentf.library_path(), program],
            env=os.environ | {"ZENTF_ISA": isa},
            capture_output=True,
            text=True,
            check=True,
        )
        return *process.stdout.split("\n"), process.stderr

    return run


@needs_qemu
@pytest.mark.parametrize(
    ("cpu", "asked", "chosen"),
    [("EPYC-Rome", "", "avx2"), ("Haswell", "avx512", "avx2"), ("Nehalem", "portable", "portable")],
)
def test_older_cpus_get_right_answers(host, load, cpu, asked, chosen):
    isa, device, reason, output, _ = load("qemu-x86_64", "-cpu", cpu, host, isa=asked)
    assert (isa, device, reason) == (chosen, "CPU", "")
    assert output.split() == ["7"] * 15


@needs_qemu
@pytest.mark.parametrize("cpu", ["Nehalem", "SandyBridge"])
def test_graphs_stay_stock_without_avx2(host, load, cpu):
    isa, device, reason, output, log = load("qemu-x86_64", "-cpu", cpu, host)
    assert (isa, output) == ("portable", "")
    assert device != "CPU"
    assert "AVX2" in reason
    assert log.count("zentf: ") == 1


def test_a_missing_function_is_named(load, tmp_path):
    host = native.compile_to(tmp_path / "host", "small_host.cc", flags=["-rdynamic", "-ldl"])
    _, device, reason, output, log = load(host)
    assert device != "CPU"
    assert "lacks TF_NewStatus" in reason
    assert (output, log) == ("", f"zentf: warning: standing down: {reason}\n")


@pytest.mark.slow
@needs_qemu
def test_tensorflow_itself_on_an_avx2_cpu():
    code = """
import numpy as np, tensorflow as tf, zentf
from tests.support.graphs import run
y, calls = run(lambda a, b: tf.nn.relu(a @ b), np.ones((5, 7), "f"), np.ones((7, 3), "f"))
assert (y == 7).all() and calls["_ZentfMatMul"] == 1
assert zentf._library.text("isa") == "avx2"
"""
    command = ["qemu-x86_64", "-cpu", "EPYC-Rome", sys.executable, "-c", code]
    subprocess.run(command, cwd=ROOT, check=True)
