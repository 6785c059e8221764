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
from zentf import export, load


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
