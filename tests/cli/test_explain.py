"""`zentf.explain` reports on any callable, and says what to do next."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.support.graphs import random
from tests.support.rewrites import weight


def test_parsing_is_ranked_by_its_time(capsys):
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend([1, 2])
    for name in map(str, range(200)):
        example.features.feature[name].int64_list.value.append(1)
    kernel = weight(2, 3)

    @tf.function
    def rank(records):
        x = tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([2], tf.float32)})["x"]
        return tf.atan(x @ kernel)

    records = tf.constant([example.SerializeToString()] * 2000)
    rank(records)  # It is optimised before anyone asks.
    report = zentf.explain(rank, records)
    first, second = report["left"]
    assert (first["op"], second["op"], report["regions"]) == ("ParseExampleV2", "Atan", 1)
    assert "no kernel" in first["reason"]
    assert [step["op"] for step in report["taken"]] == ["_ZentfMatMul"]
    assert "Parse before the model" in first["remedy"]
    assert capsys.readouterr().out == str(report)
    assert "in 1 region." in str(report)
    assert json.loads(json.dumps(report))["inputs"] == {"0": [2000]}


@pytest.mark.parametrize("wrap", [zentf.compile, lambda model: model.predict_on_batch])
def test_other_ways_of_calling(wrap):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, name="only")])
    report = zentf.explain(wrap(model), random(2, 4))
    [step] = report["taken"]
    assert ("only" in step["node"], report["regions"], report["left"]) == (True, 1, [])


def test_eager_code_is_told_to_become_a_graph():
    report = zentf.explain(lambda x, *, times: tf.tanh(x * times), np.ones(3, np.float32), times=2)
    assert report["regions"] == 0
    assert {node["remedy"] for node in report["left"]} == {
        "Call it inside tf.function or zentf.compile"
    }


def test_errors_pass_through_and_leave_nothing_on():
    with pytest.raises(TypeError, match="callable"):
        zentf.explain(3)
    with pytest.raises(ZeroDivisionError):
        zentf.explain(lambda: 1 / 0)
    assert zentf.explain(lambda: None)["times"] == []
