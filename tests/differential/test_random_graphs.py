"""Random graphs give what eager execution in float64 gives.

For a longer search: ZENTF_TEST_GRAPHS=5000 ZENTF_TEST_SEED=1 pytest -s tests/differential
"""

import os
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from tests.differential.programs import BatchProgram, Program
from tests.support import kernel_calls
from tests.support.graphs import stock
from zentf import _library

GRAPHS = int(os.environ.get("ZENTF_TEST_GRAPHS", "250"))
SEED = int(os.environ.get("ZENTF_TEST_SEED", "0"))
MODES = ["function", "updated function", "session", "bare session", "bare session"]


def operands_of(program, kind):
    return {place: each for place, each in program.operands.items() if each.kind == kind}


def provider(program, tensors):
    return lambda at: tensors[at] if at in tensors else tf.constant(program.operands[at].values)


def run_function(program, updated):
    fed = operands_of(program, "fed")
    first = operands_of(program, "variable")
    variables = {place: tf.Variable(each.values + updated) for place, each in first.items()}

    def function(*inputs):
        return program.build(provider(program, variables | dict(zip(fed, inputs, strict=True))))[0]

    specs = [tf.TensorSpec(each.known_shape, each.values.dtype) for each in fed.values()]
    graph = tf.function(function, autograph=False).get_concrete_function(*specs)
    inputs = [tf.constant(each.values) for each in fed.values()]
    if updated:
        graph(*inputs)
        for place, variable in variables.items():
            variable.assign(first[place].values)
    return [output.numpy() for output in graph(*inputs)]


def run_session(program, bare, plugin):
    """A bare session has none of TensorFlow's own rewrites, so we see the graph as written."""
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.use_plugin_optimizers = options.ON if plugin else options.OFF
    if bare:
        options.optimizers.append("function")
    fed = operands_of(program, "fed")
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        inputs = {
            place: tf.compat.v1.placeholder(each.values.dtype, each.known_shape)
            for place, each in fed.items()
        }
        outputs = program.build(provider(program, inputs))[0]
        return session.run(outputs, {inputs[place]: each.values for place, each in fed.items()})


def run(program, mode, plugin=True):
    try:
        if mode.endswith("session"):
            return run_session(program, mode.startswith("bare"), plugin)
        return run_function(program, mode.startswith("updated"))
    except (tf.errors.OpError, ValueError) as error:
        return error


def agree(actual, expected, tolerance):
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        return type(actual) is type(expected)
    return all(
        one.shape == other.shape and np.allclose(one, other, 0, tolerance, equal_nan=True)
        for one, other in zip(actual, expected, strict=True)
    )


def compare(seeds, mode, kind=Program):
    """Return what the graph has shown."""
    program = kind(seeds, has_variables=mode.endswith("function"))
    outputs, values = program.reference()
    expected = [output.numpy() for output in outputs]
    tolerance = 1e-4 * max(np.abs(value.numpy()).max(initial=1) for value in values)
    with kernel_calls() as calls:
        actual = run(program, mode)
    if agree(actual, expected, tolerance):
        return "ours" if calls else "stock's alone"
    with stock():
        without = run(program, mode, plugin=False)
    assert agree(actual, without, tolerance), (actual, expected)
    return "the same fault without the plugin"


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param([65882, 65882, 12, 0, 2742, 311], id="a list made from a variable"),
        pytest.param([56310, 0, 0, 860510440], id="Grappler swaps a bias for a constant"),
    ],
)
def test_faults_found_before(seeds):
    assert compare(seeds, "function") == "ours"


def search(graphs, lengths, modes, judge):
    """Count the verdicts that `judge` gives on random seeds and modes."""
    verdicts = Counter()

    @seed(SEED)
    @settings(
        max_examples=graphs, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(st.integers(0, 2**32), **lengths), st.sampled_from(modes))
    def each(seeds, mode):
        verdicts[judge(seeds, mode)] += 1

    each()
    print(dict(verdicts))
    return verdicts


def test_random_graphs():
    with kernel_calls() as calls:
        verdicts = search(GRAPHS, {"min_size": 3, "max_size": 6}, MODES, compare)
    assert verdicts["ours"] > 0.7 * GRAPHS
    for op in ("MatMul", "Conv", "Norm", "Attention", "Embedding", "Loop", "Weights"):
        assert calls[f"_Zentf{op}"] > 0


def test_random_graphs_on_a_batch_that_is_worth_sharding():
    def judge(seeds, mode):
        with _library.recording() as record:
            verdict = compare(seeds, mode, BatchProgram)
        layer = next((step for step in record["steps"] if step["op"] == "_ZentfMatMul"), None)
        return "in shards" if verdict == "ours" and layer and layer["calls"] > 1 else verdict

    verdicts = search(GRAPHS // 2, {"min_size": 2, "max_size": 4}, ["function"], judge)
    assert (verdicts["in shards"] > 0.05 * GRAPHS) == (_library.thread_budget() > 1)
