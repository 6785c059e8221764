"""A loaded model is called as the compiled one is."""

import collections
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import zentf
from tests.call.common import mlp, tower_inputs, two_towers
from tests.support import assert_close, run_snippet
from tests.support.graphs import random, stock
from tests.support.rewrites import weight


@pytest.fixture(scope="module")
def towers(tmp_path_factory):
    model, path = two_towers(keras), tmp_path_factory.mktemp("export") / "tours é.zentf"
    zentf.export(model, path)
    return model, zentf.load(path), path


def stocks(model, *args):
    with stock():
        return tf.nest.map_structure(np.asarray, model(*args))


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (5, 9), (0, 3)])
def test_names_nests_and_open_sizes(towers, batch, length):
    model, loaded, _ = towers
    inputs = tower_inputs(batch, length)
    expected = stocks(model, inputs)
    for result in (loaded(inputs), loaded(**inputs), loaded(inputs | {"label": [1]})):
        assert type(result) is dict and type(result["score"]) is np.ndarray
        assert_close(result, expected)


def test_it_tells_its_inputs_and_outputs(towers):
    _, loaded, _ = towers
    assert loaded.inputs == {"dense": ((None, 4), np.float32), "ids": ((None, None), np.int32)}
    assert loaded.outputs == {"hidden": ((None, 5), np.float32), "score": ((None, 1), np.float32)}


def test_lists_other_types_tensors_and_views_are_converted(towers):
    model, loaded, _ = towers
    ids, dense = tower_inputs().values()
    expected = stocks(model, tower_inputs())
    for given in (
        (ids.tolist(), dense.tolist()),
        (ids.astype(np.int64), dense.astype(">f8")),
        (tf.constant(ids), np.asfortranarray(dense)),
    ):
        assert_close(loaded(ids=given[0], dense=given[1]), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dense": np.ones((2, 5))}, "'dense' has shape (2, 5), but the model takes (None, 4)"),
        ({"ids": [[1, 2, 50], [1, 2, 3]]}, "50 is not in [0, 50)"),
        ({"ids": [[1.5], [2]]}, "'ids' has values that do not fit"),
        ({"ids": [[2**32], [2]]}, "'ids' has values that do not fit"),
        ({"ids": [[1], [2, 3]]}, "'ids' is not an array"),
        ({"ids": [["a"], ["b"]]}, "'ids' is of type"),
        ({"ids": None}, "'ids' is None"),
        ({"ids": [[1]] * 3}, "'ids' of shape (3, 1)"),
    ],
)
def test_a_bad_input_is_named_and_does_no_harm(towers, change, cause):
    model, loaded, _ = towers
    with pytest.raises((ValueError, TypeError), match=re.escape(cause)):
        loaded(tower_inputs() | change)
    assert_close(loaded(tower_inputs()), stocks(model, tower_inputs()))


def test_a_missing_input_is_named(towers):
    with pytest.raises(ValueError, match="'dense' is missing"):
        towers[1]({"ids": [[1]]})


def test_threads_share_a_cold_model(towers):
    model, _, path = towers
    loaded, calls = zentf.load(path), [tower_inputs(1 + i % 5, 1 + i % 3) for i in range(15)]
    expected = [stocks(model, each) for each in calls]
    with ThreadPoolExecutor(8) as threads:
        assert_close(list(threads.map(loaded, calls * 4)), expected * 4)


def test_a_pickle_runs_in_a_process_without_tensorflow_and_in_its_forks(towers, tmp_path):
    model, loaded, _ = towers
    inputs = tower_inputs(64, 5)
    (tmp_path / "call").write_bytes(pickle.dumps((loaded, inputs, stocks(model, inputs))))
    script = """
        import multiprocessing, pickle, sys
        sys.modules["tensorflow"] = sys.modules["keras"] = None
        import numpy as np

        model, inputs, expected = pickle.load(open(sys.argv[1], "rb"))

        def error(_):
            return np.abs(model(inputs)["hidden"] - expected["hidden"]).max()

        assert error(0) < 1e-5
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert max(pool.map(error, range(4))) < 1e-5
        assert "libtensorflow" not in open("/proc/self/maps").read()
    """
    run_snippet(script, tmp_path / "call", timeout=120)


def test_a_pickle_refuses_another_model_at_its_path(tmp_path):
    zentf.export(mlp(keras), tmp_path / "model")
    pickled = pickle.dumps(zentf.load(tmp_path / "model"))
    zentf.export(mlp(keras), tmp_path / "model")
    with pytest.raises(ValueError, match="no longer the model that was pickled"):
        pickle.loads(pickled)


def test_a_functions_parameters_constants_and_results_keep_their_form(exported):
    w, Pair = weight(4, 3), collections.namedtuple("Pair", "total same")

    def function(x, scales, mode):
        y = x @ w * scales["a"] + scales["b"][0]
        return [Pair(tf.reduce_sum(y), x), {"y": y, "mode": mode, "nothing": None}]

    scales = {"a": np.float32(2), "b": [random(3)]}
    loaded, x = exported(function, random(2, 4), scales, "fast"), random(5, 4)
    (total, same), rest = result = loaded(x, mode="fast", scales=scales)
    assert_close(rest["y"], x @ w.numpy() * 2 + scales["b"][0])
    assert_close(total, rest["y"].sum())
    assert (type(total), rest["mode"], rest["nothing"]) == (np.float32, "fast", None)
    assert np.array_equal(same, x) and not np.shares_memory(same, x)
    assert pickle.loads(pickle.dumps(result))[0]._fields == ("total", "same")
    with pytest.raises(ValueError, match="exported for mode='fast'"):
        loaded(x, scales, "slow")


def test_an_argument_may_be_left_out_only_if_it_was_exported_with_its_default(exported):
    def function(x, settings, causal=False, scale=2.0):
        return (tf.cumsum(x) if causal else x) * scale * settings.get("gain", 1)

    x, settings = np.ones(3, np.float32), {"gain": 3}
    loaded = exported(function, x, settings, True)
    assert loaded(x, settings, True).tolist() == [6, 12, 18]
    assert loaded(x, settings, True, 2.0).tolist() == [6, 12, 18]
    for arguments, cause in (
        ((settings,), "causal=True"),
        (({}, True), "'gain' is missing"),
        ((settings | {"shift": x}, True), "without the input 'shift'"),
        ((settings, True, 1.0), "scale=2.0"),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            loaded(x, *arguments)
    assert exported(function, x, settings, False)(x, settings).tolist() == [6, 6, 6]


def test_a_saved_function_is_exported_with_its_defaults_whichever_trace_came_first(
    exported, tmp_path
):
    class Module(tf.Module):
        @tf.function
        def __call__(self, x, training=False):
            return x * 2 if training else x + 1

    module = Module()
    for training in (True, False):
        module.__call__.get_concrete_function(tf.TensorSpec([None]), training)
    tf.saved_model.save(module, tmp_path / "saved")
    loaded = exported(tmp_path / "saved")
    assert loaded([5.0]).tolist() == loaded([5.0], training=False).tolist() == [6]


def test_a_layers_parameters_keep_their_names(exported):
    layer, query, value = keras.layers.MultiHeadAttention(2, 2), random(1, 3, 4), random(1, 5, 4)
    loaded = exported(layer, query, value)
    assert list(loaded.inputs) == ["query", "value"]
    assert_close(loaded(value=value, query=query, key=None, training=None), layer(query, value))


def test_a_last_axis_of_size_1_is_adjusted_only_where_keras_would(exported):
    model, x = mlp(keras, width=1), random(4)
    assert_close([exported(model)(x), exported(model)(x[:, None, None])], [model(x[:, None])] * 2)
    with pytest.raises(ValueError, match="has shape"):
        exported(lambda x: x + tf.ones(4), x[:, None])(x)


def test_a_result_that_is_a_weight_is_the_callers_own(exported):
    w = weight(128, 128)
    loaded = exported(lambda x: (x + 1, tf.identity(w)), random(2))
    loaded(random(2))[1][:] = 0
    assert np.array_equal(loaded(random(2))[1], w.numpy())


def test_a_layer_is_exported_for_inference_alone(exported):
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dropout(0.5), mlp(keras)])
    loaded, x = exported(model), random(3, 8)
    assert_close(loaded(x, training=False), stocks(model, x))
    with pytest.raises(ValueError, match="training=False"):
        loaded(x, training=True)


def test_each_loaded_model_has_a_state_of_its_own(tmp_path):
    total = tf.Variable([10.0, 20.0])
    zentf.export(lambda x: total.assign_add(x) * 2, tmp_path / "sum", tf.TensorSpec([2]))
    first, second, ones = zentf.load(tmp_path / "sum"), zentf.load(tmp_path / "sum"), np.ones(2)
    with ThreadPoolExecutor(4) as threads:
        seen = sorted(result[0] for result in threads.map(first, [ones] * 40))
    assert seen == list(range(22, 102, 2))
    assert (second(ones).tolist(), total.numpy().tolist()) == ([22, 42], [10, 20])


def test_an_assertion_still_fails(exported):
    def checked(x):
        tf.debugging.assert_non_negative(x, "only positive numbers")
        return tf.sqrt(x)

    loaded = exported(checked, np.float32([4]))
    assert loaded([9, 16]).tolist() == [3, 4]
    with pytest.raises(ValueError, match="only positive numbers"):
        loaded([-1])


def test_sizes_that_python_reads_are_fixed_with_a_warning(exported):
    with pytest.warns(UserWarning, match=r"takes only the shapes \[\(3, 2\)\]"):
        loaded = exported(lambda x: x / len(x), random(3, 2))
    assert_close(loaded(np.ones((3, 2))), np.full((3, 2), 1 / 3))
    with pytest.raises(ValueError, match=r"has shape \(4, 2\)"):
        loaded(np.ones((4, 2)))


def test_a_length_that_python_reads_is_fixed_and_the_batch_stays_open(exported):
    with pytest.warns(UserWarning, match=r"\(None, 3\)"):
        loaded = exported(lambda ids: ids + np.arange(ids.shape[1]), np.ones((1, 3), int))
    assert loaded([[1, 1, 1]] * 2).tolist() == [[1, 2, 3]] * 2


def test_explain_takes_a_loaded_model(towers, capsys):
    zentf.explain(towers[1], tower_inputs())
    assert "MatMul" in capsys.readouterr().out
