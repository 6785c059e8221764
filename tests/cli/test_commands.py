"""Each command from end to end."""

import json
import math
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import random
from zentf import _library
from zentf._cli import bench, doctor, explain, scaling, timing
from zentf._cli.process import Remote
from zentf._failure import Failure

QUICK = ("--rounds", 2, "--seconds", 0.1)


def test_doctor_proves_that_the_plugin_runs(zentf, capsys):
    result = zentf("doctor", "--json")
    report = json.loads(result.out)
    assert (result.status, result.err, report["active"], report["reason"]) == (0, "", True, None)
    assert report["tensorflow"] == tf.__version__
    assert report["proof"]["kernel_calls"]["_ZentfMatMul"] == 2
    assert report["compile"] == {"fast": True, "reason": None}
    doctor.show(report)
    assert "_ZentfMatMul" in capsys.readouterr().out


@pytest.mark.skipif(len(_library.cpus()) < 2, reason="the budget cannot be narrower")
def test_doctor_says_where_the_thread_budget_came_from(zentf, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    assert "1, from OMP_NUM_THREADS; TF_NUM_INTRAOP_THREADS" in zentf("doctor").out


def test_doctor_says_how_to_turn_the_plugin_on(zentf, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ZENDNN_OPTS", "0")
    result = zentf("doctor")
    assert result.status == 1
    assert "not active" in result.out
    assert "TF_ENABLE_ZENDNN_OPTS is 0; unset it" in result.out


def test_explain_accounts_for_what_was_taken_and_left(zentf, files, capsys):
    options = ("--shape", "volume=1,5,3,3,2", "--topology", "2x3x4")
    result = zentf("explain", files.keras, "--json", *options)
    report = json.loads(result.out)
    assert (result.status, result.err) == (0, "")
    [head] = [step for step in report["taken"] if "head" in step["node"] and "MatMul" in step["op"]]
    assert any(node.endswith("Relu") for node in head["nodes"])
    [left] = [node for node in report["left"] if "Conv3D" in node["op"]]
    assert "T=float64" in left["reason"]
    assert "float32" in left["remedy"]
    assert report["left"] == sorted(report["left"], key=lambda node: -node["ms"])
    assert report["regions"] == 1
    assert 0 < report["overhead_ms"] < report["call_ms"]
    times = {row["node"]: row["runs_in"] for row in report["times"] if row["ms"] > 0}
    assert (times[head["node"]], times[left["node"]]) == ("zentf", "tensorflow")
    plan = report["plan"]
    assert plan["clusters"] == [4] * 6
    assert head["node"] in [step["node"] for step in plan["steps"]]
    assert plan["estimated_ms"] == pytest.approx(sum(s["estimated_ms"] for s in plan["steps"]))
    assert plan["estimated_busy"] == pytest.approx(1 / 24), "so small a model keeps to one core"

    left["node"] = "[red]:cat:\x1b"
    head["node"] = "StatefulPartitionedCall/rnn/while/body/_25/rnn/ArithmeticOptimizer/Fold_gate"
    explain.show(report, None)
    printed = capsys.readouterr().out
    assert "[red]:cat:?" in printed
    assert "\nrnn/gate " in printed
    assert str(files.keras) in printed
    assert "Plan for 6x4 cores, estimated" in printed


def test_bench_times_all_sides_and_finds_them_agreeing(zentf, files, tmp_path, capsys):
    chart = tmp_path / "chart.png"
    result = zentf("bench", files.saved, "--json", "--batch", 3, "--chart", chart, *QUICK)
    report = json.loads(result.out)
    assert (result.status, report["agree"]) == (0, True)
    assert report["inputs"] == {"ids": [3, 6], "mask": [3, 6], "volume": [3, 64, 3, 3, 2]}
    assert report["stock"]["kernel_calls"] == {}
    assert report["zentf"]["kernel_calls"]["_ZentfMatMul"] > report["zentf"]["calls"]
    assert report["compiled"]["kernel_calls"]["_ZentfMatMul"] > report["compiled"]["calls"]
    assert report["compiled_speedup"] > 0
    for side in (report["stock"], report["zentf"], report["compiled"]):
        assert 0 < side["p50_ms"] <= side["p90_ms"] <= side["p99_ms"]
        assert min(side["calls_per_s"], side["first_call_s"], side["peak_memory_mb"]) > 0
    assert chart.read_bytes().startswith(b"\x89PNG")
    bench.show(report)
    assert "The outputs agree" in capsys.readouterr().out


def test_bench_measures_each_number_of_threads_and_callers(zentf, files, tmp_path, capsys):
    chart, threads = tmp_path / "chart.png", min(2, len(_library.cpus()))
    counts = ("--threads", threads, "--callers", "3,1")
    result = zentf("bench", files.saved, "--json", "--chart", chart, *counts, *QUICK)
    report = json.loads(result.out)
    assert (result.status, report["agree"]) == (0, True)
    assert [(p["threads"], p["callers"]) for p in report["scaling"]] == [(threads, 1), (threads, 3)]
    for point in report["scaling"]:
        assert min(point["speedup"], point["compiled_speedup"]) > 0
        for side in (point["stock"], point["zentf"], point["compiled"]):
            assert 0 < side["p50_ms"] <= side["p99_ms"]
            assert side["calls_per_s"] > 0
    assert chart.read_bytes().startswith(b"\x89PNG")

    report["scaling"] += [point | {"threads": 96} for point in report["scaling"]]
    report["model"] = "$\\frac$ [red]"
    scaling.draw(report, chart)
    scaling.show(report)
    printed = capsys.readouterr().out
    assert printed.count("compiled") == 4
    assert report["model"] in printed


def test_an_unzipped_keras_model(zentf, files):
    result = zentf("explain", files.unzipped, "--json")
    assert (result.status, result.err) == (0, "")
    assert json.loads(result.out)["inputs"]["ids"] == [1, 6]
    assert "_ZentfMatMul" in result.out


def test_bench_refuses_an_empty_batch(zentf, files):
    shapes = ("ids=0,6", "mask=0,6", "volume=0,4,3,3,2")
    result = zentf("bench", files.saved, *(f"--shape={shape}" for shape in shapes), *QUICK)
    assert (result.status, result.out) == (2, "")
    assert "the batch is empty" in result.err


def test_bench_fails_when_the_outputs_disagree(zentf, tmp_path):
    tf.random.set_seed(None)  # With a seed left by another test, each process would draw alike.
    module = tf.Module()
    module.call = tf.function(lambda x: x + tf.random.normal([4]), [tf.TensorSpec([4])])
    tf.saved_model.save(module, str(tmp_path), module.call)
    np.savez(tmp_path / "inputs.npz", x=random(4))
    result = zentf("bench", tmp_path, "--inputs", tmp_path / "inputs.npz", *QUICK)
    assert result.status == 1
    assert "DISAGREE" in result.out


@pytest.mark.parametrize(
    "options", [(), pytest.param(("--callers", 2), marks=pytest.mark.slow)], ids=["one", "many"]
)
def test_bench_compares_a_model_with_state_call_by_call(zentf, tmp_path, options):
    running_total = keras.layers.SimpleRNN(8, None, recurrent_initializer="identity", stateful=True)
    layers = [keras.Input((3,), 1, "int32"), keras.layers.Embedding(50, 8), running_total]
    keras.Sequential(layers).save(tmp_path, zipped=False)
    result = zentf("bench", tmp_path, *options, *QUICK)
    assert result.status == 0, result.out + result.err
    assert "The outputs agree" in result.out


def test_bench_names_the_precision_that_makes_it_disagree(dense_layer):
    command = [sys.executable, "-m", "zentf", "bench", *dense_layer, *map(str, QUICK)]
    env = os.environ | {"ZENTF_WEIGHTS": "int4", "ZENTF_ACTIVATIONS": "int8"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "DISAGREE" in result.stdout
    assert "int4 weights and int8 activations" in result.stdout


def test_a_fault_found_in_the_child_process_is_one_line(zentf, files):
    result = zentf("explain", files.saved, "--signature", "nope")
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith(f"zentf: {files.saved}: no signature named 'nope'")
    assert result.err.count("\n") == 1


def test_a_crash_of_the_child_process_becomes_a_message():
    with Remote("ctypes:c_int", {}) as remote, pytest.raises(Failure, match="no attribute 'run'"):
        remote.call("run")
    with Remote("os:abort", {}) as remote, pytest.raises(Failure, match=r"ended \(Aborted\)"):
        remote.call("run")


@pytest.mark.parametrize("safe_path", ["", "1"])
def test_the_child_imports_from_pythonpath_and_not_from_here(tmp_path, monkeypatch, safe_path):
    (wanted := tmp_path / "wanted").mkdir()
    for folder in (tmp_path, wanted):
        (folder / "place.py").write_text("def path(): return __file__")
    monkeypatch.chdir(tmp_path)
    with Remote("place:path", {"PYTHONPATH": str(wanted), "PYTHONSAFEPATH": safe_path}) as remote:
        assert remote.call("strip") == str(wanted / "place.py")


@pytest.mark.parametrize(
    ("output", "expected", "difference"),
    [
        ([1.0, -3.0], [1.0, -4.0], 0.25),
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, 0.0], 0),
        ([np.nan], [1.0], math.inf),
        ([-np.inf], [np.inf], math.inf),
        ([[1.0]], [1.0], math.inf),
        ([b"a"], [b"b"], math.inf),
        ([True], [False], 1),
        ([30001], [30002], 1),
        (np.uint8([201]), np.uint8([200]), 0.005),
        ([], [], 0),
    ],
)
def test_largest_difference(output, expected, difference):
    assert timing.largest_difference([np.array(output)], [np.array(expected)]) == difference
