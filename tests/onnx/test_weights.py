"""Initialisers: their memory, those that a feed may override, and those in files of their own."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.onnx.common import Builder, assert_close, counting, ours, quiet_options, stock

MEASURE = """
import gc, json, re, sys, numpy, onnxruntime, zentf

def megabytes():
    status = open("/proc/self/status").read()
    return [int(re.search(name + r":\\s+(\\d+)", status)[1]) / 1024 for name in ("VmRSS", "VmHWM")]

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
start = zentf.onnx_session if sys.argv[2] == "ours" else onnxruntime.InferenceSession
before = megabytes()[0]
session = start(sys.argv[1], options)
for _ in range(3):
    [y] = session.run(None, {"x0": numpy.arange(8)})
resident, peak = megabytes()
del session
gc.collect()
spilled = open("/proc/self/maps").read().count(sys.argv[3])
print(json.dumps([resident - before, peak - before, spilled, y.tolist()]))
"""


def measure(path, side, folder, **env):
    command = [sys.executable, "-c", MEASURE, path, side, folder]
    env = os.environ | {"ZENTF_CACHE_DIR": str(folder)} | env
    return json.loads(subprocess.check_output(command, env=env))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """200 MB: a table, dense layers, and convolutions whose filters must be transposed."""
    b = Builder()
    x = b.Gather(b.random(10_000, 1024), b.input(np.arange(8)))
    for _ in range(20):
        x = b.Tanh(b.MatMul(x, b.weight(1024, 1024)))
    x = b.Reshape(x, [1, 1024, 2, 4])
    for _ in range(20):
        x = b.Tanh(b.Conv(x, b.weight(1024, 1024, 1, 1)))
    path = tmp_path_factory.mktemp("large") / "model.onnx"
    onnx.save(b.model(b.ReduceMax(x, axes=[1])), path)
    return path


def test_memory_is_no_more_than_stocks(large, tmp_path):
    resident, peak, spilled, y = measure(large, "ours", tmp_path)
    stock_resident, stock_peak, _, expected = measure(large, "stock", tmp_path)
    assert_close([np.float32(y)], [np.float32(expected)])
    assert resident < 1.05 * stock_resident
    assert peak < 1.05 * stock_peak
    assert not spilled and not list(tmp_path.iterdir())


def test_without_a_folder_the_weights_stay_in_memory(tmp_path):
    b = Builder()
    x = b.Gather(b.random(200, 200), b.input(np.arange(8)))
    onnx.save(model := b.model(b.MatMul(x, b.weight(200, 200))), path := tmp_path / "model.onnx")
    for folder, env in ((path / "below a file", {}), (tmp_path / "off", {"ZENTF_CACHE_MB": "0"})):
        y = measure(path, "ours", folder, **env)[-1]
        assert_close([np.float32(y)], stock(model).run(None, b.feeds))
        assert not folder.exists()


def test_an_initialiser_that_a_feed_overrides_is_followed():
    b = Builder()
    x, default = b.input(b.random(4, 128), ["n", 128]), b.weight(128, 128)
    w = b.input(default)
    b.initialisers.append(onnx.numpy_helper.from_array(default, w))
    model = b.model(b.Relu(b.MatMul(x, w)))
    session, reference, plain = ours(model), stock(model), {x: b.feeds[x]}

    def check(feeds):
        with counting() as calls:
            assert_close(session.run(None, feeds), reference.run(None, feeds))
        assert calls["_ZentfMatMul"] == 1

    other = b.weight(128, 128)
    for feeds in (plain, plain, plain | {w: other}, plain | {w: other}, plain, plain | {w: other}):
        check(feeds)
    for place in range(0, 128, 5):  # The same array, with one element changed.
        other[place, 77] += 1
        check(plain | {w: other})
    check(plain)


def test_external_data_is_read_once(tmp_path):
    b = Builder()
    rows = b.Gather(b.random(300, 200), b.input(np.int64([[5, 299]])))
    model = b.model(b.Add(b.MatMul(rows, b.weight(200, 200)), b.random(200)))
    expected = stock(model).run(None, b.feeds)
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    session = ours(path)
    (tmp_path / "weights.bin").write_bytes(b"")
    with counting() as calls:
        assert_close(session.run(None, b.feeds), expected)
    assert calls["_ZentfMatMul"] == 1


def test_external_data_that_is_cut_short_is_an_error(tmp_path):
    b = Builder()
    path, model = (
        tmp_path / "model.onnx",
        b.model(b.MatMul(b.input(b.random(2, 200)), b.weight(200, 200))),
    )
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    os.truncate(tmp_path / "weights.bin", 1000)
    with pytest.raises(Exception, match=r"(?i)external|weights\.bin"):
        ours(path).run(None, b.feeds)


def test_an_optimised_model_is_never_saved_with_our_nodes(tmp_path):
    b = Builder()
    model, options = (
        b.model(b.MatMul(b.input(b.random(2, 200)), b.weight(200, 200))),
        quiet_options(),
    )
    options.optimized_model_filepath = str(path := tmp_path / "optimised.onnx")
    with pytest.raises(Exception, match="compiled nodes"):
        ours(model, options=options)
    assert not path.exists()
