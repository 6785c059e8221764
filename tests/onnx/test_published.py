"""A published model, Xenova/all-MiniLM-L6-v2, and the commands on it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import zentf
from tests.onnx.common import REGION, Builder, assert_close, counting, stock, with_rest


def minilm(name):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def texts(*lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 20000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def test_minilm():
    (session, rest), reference = with_rest(minilm("model"), take_all=False), stock(minilm("model"))
    assert not rest
    for feeds in (texts(12), texts(3, 40, 17), texts(1), texts(512)):
        with counting() as calls:
            assert_close(session.run(None, feeds), reference.run(None, feeds))
        assert calls[REGION] == 1 and calls["_ZentfAttention"] >= 6 and not calls["_ZentfSoftmax"]
    with pytest.raises(Exception, match="/embeddings/Add"):
        session.run(None, texts(513))


def test_quantised_minilm_is_as_near_to_float32_as_with_onnx_runtime():
    """One code that rounds the other way changes all that follow, so the two differ."""
    feeds, path = texts(30, 30), minilm("model_quantized")
    session, rest = with_rest(path, take_all=False)
    [exact] = stock(minilm("model")).run(None, feeds)
    with counting() as calls:
        own, theirs = (
            np.linalg.norm(each.run(None, feeds)[0] - exact) for each in (session, stock(path))
        )
    assert not rest and calls["_ZentfPackCodes"] == 36
    assert own < 1.1 * theirs


def test_explain_takes_a_sessions_run():
    report = zentf.explain(zentf.onnx_session(minilm("model")).run, None, texts(9))
    assert report["regions"] == 1 and report["left"] is None
    assert "Left with" not in str(report) and "TensorFlow" not in str(report)
    assert sum(step["op"] == "_ZentfAttention" for step in report["taken"]) == 6


def command(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "zentf", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr


@pytest.fixture
def mixed(tmp_path):
    """A lookup and dense layers, around an op that we lack."""
    b = Builder()
    rows = b.Gather(b.random(50, 256), b.input(np.int64([1]), ["n"]))
    y = b.MatMul(b.Atan(b.MatMul(rows, b.weight(256, 256)), name="[b]odd[/b]"), b.weight(256, 256))
    (path := tmp_path / "mixed.onnx").write_bytes(b.model(y).SerializeToString())
    return path


def test_bench(mixed):
    report = command("bench", mixed, "--batch", 4, "--seconds", 0.2, "--rounds", 2, "--json")
    assert report["agree"] and report["speedup"] > 0 and "compiled" not in report
    assert not report["stock"]["kernel_calls"] and report["zentf"]["kernel_calls"]["_ZentfMatMul"]
    assert "Speed-up" in command(
        "bench", mixed, "--seconds", 0.1, "--rounds", 1, "--callers", "1,2"
    )


def test_explain(mixed):
    report = command("explain", mixed, "--json")
    [left] = report["left"]
    assert (left["node"], left["code"], report["regions"]) == ("[b]odd[/b]", "unknown_op", 2)
    assert report["parts_ms"]["onnxruntime"] > 0 and report["parts_ms"]["zentf"] > 0
    assert "Left with ONNX Runtime" in command("explain", mixed)


def test_tune(mixed, tmp_path):
    np.savez(data := tmp_path / "data.npz", x0=np.arange(12))
    report = command(
        "tune", mixed, "--inputs", data, "--batch", 4, "--seconds", 0.05, "--rounds", 1, "--json"
    )
    losses = {tuple(row["precision"].values()): row["loss"] for row in report["precisions"]}
    assert (
        losses["float32", "float32"] < 1e-5 < losses["int8", "float32"] < losses["int4", "float32"]
    )


def test_doctor():
    report = command("doctor", "--json")
    assert report["reason"] is None and report["onnxruntime"]["kernel_calls"]["_ZentfMatMul"] == 1


def test_bad_files_and_inputs_get_one_line(mixed, tmp_path):
    (cut := tmp_path / "cut.onnx").write_bytes(mixed.read_bytes()[:999])
    np.savez(data := tmp_path / "data.npz", x0=np.int64([50]))
    for arguments, cause in (
        (("bench", cut), "cut.onnx: Load model"),
        (("explain", mixed, "--inputs", data), "is not in [0, 50)"),
        (("export", mixed, tmp_path / "out"), "use zentf.onnx_session"),
    ):
        [line] = command(*arguments, status=2).splitlines()
        assert cause in line
