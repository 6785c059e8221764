"""`zentf export`, the files that it takes, and the other commands on what it writes."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tests.call.common import mlp
from tests.support import assert_close
from tests.support.graphs import random
from tests.support.integers import needs_faster_bytes
from zentf import compile, export, load
from zentf._cli import exporting, models


def frozen(path):
    model = mlp(keras)
    function = tf.function(model).get_concrete_function(tf.TensorSpec([None, 8], name="features"))
    graph = convert_variables_to_constants_v2(function).graph.as_graph_def()
    path.write_bytes(graph.SerializeToString())
    return model


def keras_2(path):
    """Keras 3 cannot read the layer that an operator makes."""
    legacy = pytest.importorskip("tf_keras")
    x = legacy.Input((8,))
    model = legacy.Model(x, tf.tanh(legacy.layers.Dense(3)(x)) * 2)
    model.save(path)
    return model


@pytest.mark.parametrize(("save", "name"), [(frozen, "graph.pb"), (keras_2, "old.h5")])
def test_other_kinds_of_files_export(zentf, tmp_path, save, name):
    model, x = save(tmp_path / name), random(5, 8)
    result = zentf("export", tmp_path / name, tmp_path / "[out].zentf")
    assert result.status == 0, result.err
    assert "[out].zentf" in result.out and "(None, 8)" in result.out
    assert_close(load(tmp_path / "[out].zentf")(x), model(x))


def test_a_refusal_names_the_node_and_writes_nothing(zentf, files, tmp_path):
    result = zentf("export", files.keras, tmp_path / "out")
    assert result.status == 2
    assert "conv3d" in result.err and "float32" in result.err and "Traceback" not in result.err
    assert len(result.err.splitlines()) > 2 and not list(tmp_path.iterdir())


def test_bench_and_explain_take_an_export(zentf, tmp_path):
    path = tmp_path / "model.zentf"
    export(mlp(keras), path)
    timed = json.loads(zentf("bench", path, "--batch", 3, "--seconds", 0.05, "--json").out)
    assert "loaded" in json.dumps(timed), timed
    explained = zentf("explain", path)
    assert explained.status == 0 and "MatMul" in explained.out
    np.savez(tmp_path / "inputs.npz", features=random(2, 8))
    for arguments in (("tune", path, "--inputs", tmp_path / "inputs.npz"), ("export", path, path)):
        refused = zentf(*arguments)
        assert refused.status == 2 and re.search("exported already|tune the original", refused.err)

    path.write_bytes(path.read_bytes()[:-9])
    cut = zentf("bench", path)
    assert cut.status == 2 and "cut short" in cut.err


def saved_difference(path, function, *specs):
    module = tf.Module()
    module.__call__ = module.serve = tf.function(function, specs, autograph=False)
    tf.saved_model.save(module, str(path), module.serve)
    return path


def keras_difference(path):
    a, b = keras.Input((2,), name="a"), keras.Input((2,), name="b")
    keras.Model([b, a], b - a).save(path / "model.keras")
    return path / "model.keras"


A, B, UNNAMED = (tf.TensorSpec([None, 2], name=name) for name in ("a", "b", None))


@pytest.mark.parametrize(
    ("save", "signature"),
    [
        (keras_difference, None),
        (lambda path: saved_difference(path, lambda b, a: a - b, UNNAMED, UNNAMED), None),
        (lambda path: saved_difference(path, lambda b, a: a - b, B, A), "serving_default"),
        (lambda path: saved_difference(path, lambda x: x[1] - x[0], [B, A]), None),
        (lambda path: saved_difference(path, lambda x: x["p"] - x["q"], {"p": A, "q": B}), None),
        (lambda path: saved_difference(path, lambda a: a[0] - a[1], [UNNAMED, UNNAMED]), None),
    ],
    ids=["keras", "function", "signature", "list", "dict", "unnamed list"],
)
def test_calibration_reaches_the_inputs_that_it_names(tmp_path, save, signature):
    model = models.load(save(tmp_path), signature)
    exported = model.source.signatures[signature] if signature else model.source
    arrays = dict(zip(model.specs, np.float32([[[5, 5]], [[3, 1]]]), strict=True))
    [call] = exporting.as_calls([arrays], model, exported, {})
    np.testing.assert_array_equal(tf.nest.flatten(compile(exported)(*call)), [[[2, 4]]])


@needs_faster_bytes
def test_calibration_is_passed_on(zentf, in_process, tmp_path):
    model = keras.Sequential([keras.Input((6, 6, 8)), keras.layers.Conv2D(16, 3)])
    model.save(tmp_path / "model.keras")
    x = random(20, 6, 6, 8)
    np.savez(tmp_path / "ranges.npz", x)
    options = ("--activations", "int8", "--calibration", tmp_path / "ranges.npz")
    result = zentf("export", tmp_path / "model.keras", tmp_path / "command", *options)
    assert result.status == 0, result.err
    export(model, tmp_path / "python", activations="int8", calibration=[x[:16], x[16:]])
    export(model, tmp_path / "dynamic", activations="int8")
    command, python, dynamic = (load(tmp_path / n)(x) for n in ("command", "python", "dynamic"))
    np.testing.assert_array_equal(command, python)
    assert not np.array_equal(command, dynamic)


def test_calibration_that_cannot_be_used(zentf, in_process, files, tmp_path):
    np.savez(path := tmp_path / "ranges.npz", x=random(2, 8))
    for options, cause in (
        (("--calibration", path), "needs --activations int8"),
        (("--calibration", path, "--activations", "bf16"), "needs --activations int8"),
        (("--calibration", path, "--activations", "int8"), f"{path}: it holds ['x'], but"),
        (("--calibration", "missing.npz", "--activations", "int8"), "missing.npz: no such file"),
    ):
        result = zentf("export", files.keras, tmp_path / "out", *options)
        assert result.status == 2 and cause in result.err
