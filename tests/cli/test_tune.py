"""`zentf tune` as a whole."""

import json

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import random
from zentf._cli import timing, tune, tune_report
from zentf._cli.precision import Precision

QUICK = ("--rounds", 1, "--seconds", 0)
INT4 = tune.Candidate(Precision("int4"))


@pytest.fixture
def only_int4(monkeypatch):
    monkeypatch.setattr(tune, "CANDIDATES", [INT4])


@pytest.fixture
def twice_as_fast(monkeypatch):
    monkeypatch.setattr(timing, "speedups", lambda ours, theirs: [2.0] * 12)


def test_it_ignores_the_environment_and_stores_nothing(
    zentf, dense_layer, only_int4, tmp_path, monkeypatch
):
    monkeypatch.setenv("ZENTF_WEIGHTS", "int8")
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    result = zentf("tune", *dense_layer, "--tolerance", 0.001, "--json", *QUICK)
    report = json.loads(result.out)
    assert (result.status, set(tmp_path.rglob("*"))) == (0, before)
    assert (report["inputs"], report["calls"]) == ({"x": [10, 256]}, 1)
    assert [row["within"] for row in report["precisions"]] == [True, False]
    assert report["best"] == {"weights": "float32", "activations": "float32"}
    assert min(min(row["ms"], row["peak_memory_mb"]) for row in report["precisions"]) > 0


def test_it_tries_each_precision(zentf, dense_layer, in_process):
    report = json.loads(zentf("tune", *dense_layer, "--batch", 4, "--json", *QUICK).out)
    errors = {tuple(row["precision"].values()): row["difference"] for row in report["precisions"]}
    assert len(errors) == len(report["precisions"]) == 9
    by_weights = [errors[w, "float32"] for w in ("float32", "float16", "bf16", "int8", "int4")]
    assert by_weights == sorted(set(by_weights))
    assert errors["float32", "int16"] < errors["int8", "int8"] < errors["int4", "int8"] < 0.2


def test_it_calibrates_one_row(zentf, dense_layer, in_process, monkeypatch):
    pair = [each for each in tune.CANDIDATES if each.precision == Precision("int8", "int8")]
    monkeypatch.setattr(tune, "CANDIDATES", pair)
    options = ("--batch", 4, "--calibration", dense_layer[-1], "--json")
    _, dynamic, calibrated = json.loads(zentf("tune", *dense_layer, *options, *QUICK).out)[
        "precisions"
    ]
    assert (dynamic["calibrated"], calibrated["calibrated"]) == (False, True)
    assert dynamic["difference"] == calibrated["difference"] < 0.05  # It has no convolution.


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """Only the last of its examples, which is alone in its batch, is not all zeros."""
    folder = tmp_path_factory.mktemp("classifier")
    module = tf.Module()
    module.w = tf.Variable(random(256, 256))

    def call(x, gain):
        logits = x @ module.w * gain
        return {"logits": logits, "label": tf.argmax(logits, 1), "[b]sum": tf.reduce_sum(logits, 1)}

    module.call = tf.function(
        call, [tf.TensorSpec([None, 256]), tf.TensorSpec([])], autograph=False
    )
    tf.saved_model.save(module, str(folder / "model"), module.call)
    np.savez(folder / "x.npz", x=np.pad(random(1, 256), [(8, 0), (0, 0)]), gain=2)
    return folder / "model", "--inputs", folder / "x.npz"


def test_every_example_is_judged(zentf, classifier, in_process, only_int4, twice_as_fast):
    options = ("--batch", 4, "--metric", "cosine", "--output", "logits", "--json")
    report = json.loads(zentf("tune", *classifier, *options, *QUICK).out)
    assert report["inputs"] == {"gain": [], "x": [4, 256]}
    assert (report["examples"], report["calls"], report["outputs"]) == (9, 3, ["logits"])
    assert 0.99 < report["precisions"][1]["score"] < 0.9999
    assert report["best"] == INT4.precision._asdict()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--batch", 10], "--batch 10 is more than its 9 examples"),
        (["--metric", "top1"], "output '[b]sum', which has the shape [9], with no last axis"),
        (["--output", "x"], "--output may be: [b]sum, label, logits"),
        (["--metric", "cosine", "--tolerance", 0.99], "for a cosine of at least 0.99, give 0.01"),
        (["--calibration", "missing.npz"], "missing.npz: no such file"),
    ],
)
def test_a_bad_option(zentf, classifier, in_process, options, cause):
    result = zentf("tune", *classifier, *options)
    [line] = result.err.splitlines()
    assert (result.status, result.out) == (2, "")
    assert cause in line


def test_a_bad_file_is_named_before_any_timing(zentf, in_process, tmp_path, monkeypatch):
    monkeypatch.delattr(timing, "take_turns")
    module = tf.Module()
    module.call = tf.function(lambda x: tf.gather([1.0, 2.0], x), [tf.TensorSpec([None], tf.int32)])
    tf.saved_model.save(module, str(tmp_path), module.call)
    good, bad, empty = (tmp_path / f"{name}.npz" for name in ("good", "bad", "empty"))
    for path, ids in ((good, [0, 1]), (bad, [0, 1, 7]), (empty, [])):
        np.savez(path, np.int32(ids))
    for options, cause in (
        (("--inputs", bad, "--batch", 2), f"{bad}: the model fails on x (1,)"),
        (("--inputs", good, "--calibration", bad), f"{bad}: the model fails on x (1,)"),
        (("--inputs", good, "--calibration", empty), f"{empty}: it holds no examples"),
        (("--inputs", empty), f"{empty}: the batch is empty"),
    ):
        result = zentf("tune", tmp_path, *options)
        assert result.status == 2 and cause in result.err


def printed(capsys, **changes):
    full = {"precision": Precision()._asdict(), "calibrated": False, "score": 1.0, "within": True}
    full |= {"ms": 2, "speedup": 1, "noise": None, "within_noise": False, "peak_memory_mb": 500}
    int8 = full | {"precision": Precision("int8", "int8")._asdict(), "noise": 0.06, "score": 0.995}
    rows = [
        full,
        int8 | {"speedup": 1.04, "within_noise": True, "score": None, "within": False},
        int8 | {"speedup": 2, "calibrated": True},
    ]
    report = {"model": "[red]", "inputs": {"x": [4, 8]}, "batch": 4, "examples": 9, "calls": 3}
    report |= {"outputs": ["y"], "metric": "top1", "tolerance": 0.01, "rounds": 12}
    report |= {"precisions": rows, "best": int8["precision"], "best_is_calibrated": False}
    tune_report.show(report | {"calibration": "my [x].npz"} | changes)
    return capsys.readouterr().out


def test_the_table(capsys):
    text = printed(capsys)
    for part in ("[red]", "9 examples in 3 batches", "(1.04x)", " 2.00x", "99.50%", "differs"):
        assert part in text
    assert text.count("calibrated") == 1
    assert "a top-1 agreement of at least 99%" in text


def test_the_advice(capsys):
    plain, calibrated = printed(capsys), printed(capsys, best_is_calibrated=True)
    assert "export ZENTF_WEIGHTS=int8 ZENTF_ACTIVATIONS=int8\n" in plain
    assert 'zentf.compile(model, weights="int8", activations="int8")' in plain
    assert 'activations="int8", calibration=calls)' in calibrated
    assert "--calibration 'my [x].npz'" in calibrated and "ZENTF_" not in calibrated
    assert "Keep float32" in printed(capsys, best=Precision()._asdict())
    assert "No setting is within 0.01" in printed(capsys, best=None, precisions=[])
    assert "Give --rounds 6 or more" in printed(capsys, rounds=5)
