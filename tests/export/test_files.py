"""The stored file: what it holds, how it is written, and what a bad one gets."""

import errno
import os
import re
import shutil
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.call.common import mlp
from tests.export.files import take_apart
from tests.support import assert_close, kernel_calls, run_python
from tests.support.graphs import random
from zentf import _library
from zentf._exported.file import VERSION

VERSIONS = Path(__file__).parent / "versions"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model, path = mlp(keras), tmp_path_factory.mktemp("files") / "model.zentf"
    zentf.export(model, path)
    return model, path


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_model_of_each_version_gives_the_answers_that_stock_gave(version):
    """These files are never written again. A new version adds its own, by versions/make.py."""
    loaded, stored = zentf.load(VERSIONS / f"{version}.zentf"), np.load(VERSIONS / f"{version}.npz")
    for call in range(2):
        results = loaded({name: stored[name] for name in loaded.inputs})
        assert_close(results, {name: stored[f"{name} {call}"] for name in loaded.outputs}, 2e-5)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_so_does_a_calibrated_one_but_for_its_rounding(version):
    path = VERSIONS / f"{version}-calibrated.zentf"
    loaded, stored = zentf.load(path), np.load(path.with_suffix(".npz"))
    with kernel_calls() as calls:
        assert_close(loaded(stored["x"]), stored["y"], 0.03)
    # Zen 1 and Zen 2 gain nothing from bytes, so there the calibrated layer stays in floats.
    in_integers = 1 if "cpu family\t: 23\n" in Path("/proc/cpuinfo").read_text() else 2
    assert calls["_ZentfPackFilter"] == (0 if _library.text("isa") == "portable" else in_integers)


def test_it_is_a_safetensors_file_with_stock_nodes(original):
    model, path = original
    tensors = pytest.importorskip("safetensors.numpy").load_file(path)
    for each in model.weights:
        assert any(np.array_equal(each.numpy(), stored) for stored in tensors.values())
    ops = {node.op for node in tf.compat.v1.GraphDef.FromString(tensors["graph/0"].tobytes()).node}
    assert "MatMul" in ops and all(hasattr(tf.raw_ops, op) for op in ops - {"_Arg", "_Retval"})


def test_shared_weights_are_stored_once(tmp_path):
    w, constant = tf.Variable(random(64, 64)), random(64, 64, seed=3)
    zentf.export(lambda x: x @ w @ constant @ w @ constant.copy(), tmp_path / "m", random(1, 64))
    assert len(take_apart(tmp_path / "m")[1]) == 4  # With the graph and the checksum.


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:20], "cut short"),
        (lambda data: data[:200], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"\n", "1 bytes too many"),
        (lambda data: flip(data, len(data) // 2), "damaged"),
        (lambda data: flip(data, len(data) - 1), "damaged"),
        (lambda data: flip(data, 7), "damaged"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "install a newer zentf"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "not a model"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(original, tmp_path, harm, cause):
    path = tmp_path / "bad.zentf"
    path.write_bytes(harm(original[1].read_bytes()))
    with pytest.raises(ValueError, match=f"^{re.escape(str(path))}: .*{cause}"):
        zentf.load(path)


def test_no_flipped_bit_goes_unnoticed(original, tmp_path):
    data = original[1].read_bytes()
    for at in range(0, len(data), 7):
        (tmp_path / "bad").write_bytes(flip(data, at))
        with pytest.raises(ValueError, match="bad: "):
            zentf.load(tmp_path / "bad")


def test_what_is_no_file_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ValueError, match="not a file"):
            zentf.load(path)
    with pytest.raises(FileNotFoundError):
        zentf.load(tmp_path / "missing")


def test_mutants_with_a_right_checksum_never_crash(tmp_path):
    """For a longer search: python -m tests.export.mutants FOLDER 100000 SEED"""
    counts = run_python("-m", "tests.export.mutants", tmp_path, 300, 0).stdout
    assert min(map(int, re.findall(r"\d+", counts))) >= 10 and counts.count(":") == 3


def test_nothing_but_an_export_is_overwritten(original, tmp_path):
    model, _ = original
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "notes")
    for target in (tmp_path / "notes", tmp_path / "link", tmp_path):
        with pytest.raises(FileExistsError, match="not an exported model"):
            zentf.export(model, target)
    assert (tmp_path / "notes").read_text() == "mine"
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        zentf.export(model, tmp_path / "missing/model")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failed_export_leaves_the_old_one_and_nothing_else(original, tmp_path, fault):
    path = Path(shutil.copy(original[1], tmp_path))
    with mock.patch("os.fsync", side_effect=fault), pytest.raises(type(fault)):
        zentf.export(mlp(keras), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == original[1].read_bytes()


@pytest.mark.parametrize("cache_mb", ["100", "0"])
def test_a_loaded_model_outlives_a_new_export_and_a_deletion(
    original, tmp_path, monkeypatch, cache_mb
):
    monkeypatch.setenv("ZENTF_CACHE_MB", cache_mb)
    path, x = Path(shutil.copy(original[1], tmp_path)), random(2, 8)
    loaded = zentf.load(path)
    zentf.export(mlp(keras), path)
    path.unlink()
    assert_close(loaded(x), original[0](x))


def test_writing_over_a_loaded_file_gives_no_wrong_answer(original, tmp_path, monkeypatch):
    path, x = Path(shutil.copy(original[1], tmp_path)), random(2, 8)
    from_its_copy = zentf.load(path)
    monkeypatch.setenv("ZENTF_CACHE_MB", "0")
    from_the_file = zentf.load(path)
    path.write_bytes(b"in place, as cp does it")
    assert_close(from_its_copy(x), original[0](x))
    with pytest.raises(ValueError, match="overwritten while it was loaded"):
        from_the_file(x)
