"""Registering the library by hand, from Python and from C++, and the releases that it serves."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import zentf
from tests.onnx.common import Builder, assert_close, stock

ROOT = Path(__file__).parents[2]
CPP = ROOT / "build" / "onnxruntime-cpp"
HEADERS = CPP / "include" / "onnxruntime" / "core" / "session"

needs_headers = pytest.mark.skipif(not HEADERS.exists(), reason="`make test-onnx` fetches them")


@pytest.fixture
def saved(tmp_path):
    """A file, and its answer to a row of ones."""
    b = Builder()
    x = b.input(np.ones((1, 64), np.float32), ["n", 64])
    onnx.save(b.model(b.Tanh(b.MatMul(x, b.weight(64, 10)))), path := tmp_path / "a model.onnx")
    return path, stock(path).run(None, b.feeds)


def answer_of(*command):
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"ZENTF_LOG": "info"}
    )
    assert done.returncode == 0, done.stderr
    assert "took 2 of 2 nodes" in done.stderr
    return [np.float32([done.stdout.split()])]


@needs_headers
def test_our_declarations_match_the_headers():
    source = Path(__file__).with_name("ort_headers_test.cc")
    subprocess.run(
        ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}", f"-I{HEADERS}", source], check=True
    )


@needs_headers
def test_from_cpp(saved, tmp_path):
    program, libraries = tmp_path / "onnx_session", CPP / "lib"
    source = ROOT / "examples" / "cpp" / "onnx_session.cc"
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime"]
    subprocess.run(
        ["c++", "-std=c++17", f"-I{HEADERS}", source, *linking, "-o", program], check=True
    )
    assert_close(answer_of(program, zentf.library_path(), saved[0]), saved[1])


BY_HAND = """
import sys
sys.modules["onnx"] = sys.modules["tensorflow"] = None  # Importing either now fails.
import numpy, onnxruntime, zentf

def run(session):
    return session.run(None, {"x0": numpy.ones((1, 64), numpy.float32)})[0][0]

for _ in range(2):
    onnxruntime.register_execution_provider_library("any name", zentf.library_path())
    options = onnxruntime.SessionOptions()
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == "ZentfExecutionProvider"]
    options.add_provider_for_devices(devices, {})
    first = run(onnxruntime.InferenceSession(sys.argv[1], options))
    assert (run(zentf.onnx_session(sys.argv[1])) == first).all()
    del options, devices
    onnxruntime.unregister_execution_provider_library("any name")
assert zentf.kernel_calls()["_ZentfMatMul"] == 4
print(*first)
"""


def test_by_hand_from_python_with_neither_onnx_nor_tensorflow(saved):
    assert_close(answer_of(sys.executable, "-c", BY_HAND, saved[0]), saved[1])


def test_python_names_a_release_that_is_too_old(saved, monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.23.1")
    with pytest.raises(
        ImportError, match=r"needs ONNX Runtime 1\.23\.2 or later, and this is 1\.23\.1"
    ):
        zentf.onnx_session(saved[0])


@pytest.mark.parametrize("release", ["1.22.0", "1.23.1", "1.9.0"])
def test_so_does_the_library(release):
    messages = []

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p)
    def create_status(_code, message):
        messages.append(message.decode())
        return 1

    def address(thing):
        return ctypes.cast(thing, ctypes.c_void_p).value

    table, text = (ctypes.c_void_p * 1)(address(create_status)), ctypes.c_char_p(release.encode())
    getters = [ctypes.CFUNCTYPE(ctypes.c_void_p)(lambda x=x: address(x)) for x in (table, text)]
    base = (ctypes.c_void_p * 2)(*map(address, getters))
    program = ctypes.CDLL(zentf.library_path()).CreateEpFactories
    assert program(b"zentf", base, None, None, ctypes.c_size_t(0), None) == 1
    assert messages == [f"zentf needs ONNX Runtime 1.23.2 or later, and this is {release}"]
