"""`zentf.explain` reports on any callable, and says what to do next."""

import json
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.support.graphs import random
from tests.support.rewrites import weight
from zentf._cli import explain
from zentf._cli.timeline import UNATTRIBUTED, Owner, Span, divide
from zentf._remedies import advice, remedy

PAUSE_MS = 30


def assert_adds_up(report):
    assert sum(report["parts_ms"].values()) == pytest.approx(report["call_ms"])
    ops_ms = sum(row["ms"] for row in report["times"])
    assert ops_ms + report["overhead_ms"] == pytest.approx(report["call_ms"])


def pause(x):
    time.sleep(PAUSE_MS / 1000)
    return x


def crop(x):
    """Its kernel is asynchronous, and takes far longer than anything else in these tests."""
    image = tf.cast(tf.reshape(x, [1, 8, 8, -1]), tf.float64)
    return tf.image.crop_and_resize(image, [[0, 0, 1, 1]] * 64, [0] * 64, [32, 32])[0, 0, 0, 0]


@tf.function(jit_compile=True, autograph=False)
def cubed_2(x):
    square = tf.tile(x, [12, 12])
    return tf.reduce_sum(square @ square @ square)


def in_a_call(x):
    return tf.function(crop, autograph=False, experimental_attributes={"_noinline": True})(x)


def in_a_loop(x):
    return tf.map_fn(crop, tf.stack([x, x]), parallel_iterations=1)


def in_a_functional_if(x):
    branch = tf.function(crop, autograph=False).get_concrete_function(x)
    return tf.raw_ops.If(
        cond=x[0, 0] > 0, input=[x], Tout=[tf.float32], then_branch=branch, else_branch=branch
    )


def in_a_dataset(x):
    return tf.data.Dataset.from_tensors(x).map(crop).get_single_element()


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


@pytest.mark.parametrize("place", [crop, in_a_call, in_a_loop, in_a_functional_if, in_a_dataset])
def test_an_asynchronous_kernel_has_its_time_and_its_caller_does_not(place):
    kernel = weight(64, 64)
    model = tf.function(lambda x: place(x @ kernel), autograph=False)
    report = zentf.explain(model, random(64, 64))
    assert_adds_up(report)
    [cropping] = [node for node in report["left"] if node["op"] == "CropAndResize"]
    assert cropping["ms"] > report["parts_ms"]["zentf"] > 0
    assert not [row for row in report["times"] if row["op"].endswith("Call")]
    assert all(node["remedy"] for node in report["left"])


@pytest.mark.parametrize("nested", [False, True])
def test_an_xla_call_has_its_time_and_its_name(nested):
    kernel = weight(64, 64)
    model = tf.function(lambda x: cubed_2(x @ kernel), autograph=False) if nested else cubed_2
    report = zentf.explain(model, random(64, 64))
    assert_adds_up(report)
    [call] = report["left"]
    assert call["ms"] > report["parts_ms"]["zentf"]
    assert call["xla_function"] == "cubed_2"
    assert "'cubed_2'" in call["reason"]
    assert "Drop jit_compile" in call["remedy"]


def test_the_remedy_for_a_grouped_convolution_works():
    layer = keras.layers.Conv3D(4, 2, groups=2, use_bias=False, name="grouped")
    model, volume = keras.Sequential([keras.Input((4, 4, 4, 4)), layer]), random(1, 4, 4, 4, 4)
    [call] = zentf.explain(tf.function(model, autograph=False), volume)["left"]
    assert "grouped" in call["node"] and call["ms"] > 0
    assert "groups. Call the model through zentf.compile" in call["remedy"]
    assert zentf.explain(zentf.compile(model), volume)["left"] == []


def test_python_is_charged_to_its_node_or_to_none():
    kernel = weight(4, 4)
    model = tf.function(lambda x: tf.py_function(pause, [x @ kernel], tf.float32), autograph=False)
    report = zentf.explain(lambda x: model(pause(x)), random(2, 4))
    assert_adds_up(report)
    assert report["left"][0]["op"] == "EagerPyFunc"
    assert report["left"][0]["ms"] >= PAUSE_MS
    assert report["parts_ms"]["unattributed"] >= PAUSE_MS
    assert "Not attributed" in str(report)


def test_tracing_in_every_call_is_a_part_of_its_own():
    report = zentf.explain(lambda x: tf.function(pause, autograph=False)(x), random(2))
    assert report["parts_ms"]["tracing"] >= PAUSE_MS
    assert report["parts_ms"]["dispatch"] == 0


@pytest.mark.parametrize(("ours", "share"), [(5, "5%"), (99.9, ">99%"), (0.1, "<1%")])
def test_the_headline_is_a_share_of_the_whole_call(capsys, ours, share):
    report = zentf.explain(lambda: None)
    report["call_ms"] = 100
    report["parts_ms"] |= {"zentf": ours, "unattributed": 100 - ours}
    explain.show(report, None)
    assert f"Our steps have {share} of that" in capsys.readouterr().out


def test_each_instant_is_given_out_once():
    graph, waiter, outer, inner, beside = (Owner("tensorflow", name) for name in "abcde")
    spans = [
        Span(1, 19, 0, graph, waits=True),
        Span(2, 16, None, waiter, waits=True),
        Span(4, 12, 1, outer),
        Span(4, 6, 1, inner),
        Span(8, 14, 2, beside),
        Span(-5, 1, 2, beside),
    ]
    assert {owner: (each.wall, each.busy) for owner, each in divide(spans, 0, 20).items()} == {
        UNATTRIBUTED: (1, 1),
        graph: (4, 4),
        waiter: (4, 4),
        outer: (4, 6),
        inner: (2, 2),
        beside: (5, 7),
    }


def test_only_a_model_that_keeps_tensorflow_is_told_to_do_nothing():
    node = {"op": "DecodeJpeg", "code": "unknown_op", "types": []}
    assert advice(node).startswith("Nothing to do")
    assert remedy(node) is None, "an export must be told to decode before the model"
