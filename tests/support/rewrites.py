"""Evidence of what the graph pass did to a function, beside a reference that never meets it.

Arguments that are variables are captured, as a model's weights are. The others are fed at run time.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tests.support.checks import assert_close, kernel_calls
from tests.support.graphs import as_graph, random
from zentf import _library


@dataclass
class Outcome:
    outputs: object
    steps: dict  # How many fused steps of each kind the pass made, such as {"MatMul": 2}.
    regions: int  # How many ran.
    left: dict  # The costly ops that stayed with TensorFlow, each with the reason.
    others: dict  # The same for cheap ones.
    ran: list  # Every step that ran, glue too, as (kind, node).
    runs: Counter  # How often steps of each kind ran.

    def assert_fused(self, regions=1, left=(), **steps):
        """Assert that these steps are all the arithmetic, so nothing else went unfused."""
        __tracebackhide__ = True
        found = self.steps, self.regions, set(self.left)
        assert found == (steps, regions, set(left)), f"{found} {self.left} {self.ran}"

    def assert_untouched(self):
        assert (self.steps, self.regions) == ({}, 0)


def weight(*shape, seed=1):
    """A variable whose products with standard normal values stay near 1."""
    return tf.Variable(random(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[:-1]) or 1)))


def ids(*shape, below, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, below, shape, dtype)


def watch(call):
    """Make a call that runs a new graph, and say what became of that graph."""
    with _library.recording() as record, kernel_calls() as calls:
        outputs = call()
    graphs = record["graphs"]
    steps = Counter(step["op"].removeprefix("_Zentf") for each in graphs for step in each["taken"])
    runs = Counter()
    for step in record["steps"]:
        runs[step["op"].removeprefix("_Zentf")] += step["calls"]
    return Outcome(
        tf.nest.map_structure(np.asarray, outputs),
        dict(steps),
        calls["_ZentfRegion"],
        *(
            {n["op"]: n["reason"] for each in graphs for n in each[key]}
            for key in ("left", "others")
        ),
        [(step["op"].removeprefix("_Zentf"), step["node"]) for step in record["steps"]],
        runs,
    )


def work_in_products(call):
    """The planners' estimate for a call on one core, which counts the rows that it computes."""
    with _library.rehearsal((1, 1, 1)) as forecast:
        call()
    return sum(step["cycles"] for step in forecast["steps"] if "MatMul" in step["op"])


def observe(function, *args, shapes="batch"):
    fed = [arg for arg in args if not isinstance(arg, tf.Variable)]

    def with_variables(*inputs):
        inputs = iter(inputs)
        return function(*(arg if isinstance(arg, tf.Variable) else next(inputs) for arg in args))

    return watch(lambda: as_graph(with_variables, *fed, shapes=shapes)(*fed))


def in_float64(function, *args):
    """Run the function eagerly, one op at a time, in float64."""
    tensors = map(tf.convert_to_tensor, args)
    with kernel_calls() as calls:
        outputs = function(*(tf.cast(x, tf.float64) if x.dtype.is_floating else x for x in tensors))
    assert not calls, "the reference ran on our kernels"
    return outputs


def check(function, *args, shapes="batch", expected=None, tolerance=1e-5):
    """Assert that the graph gives `expected`, by default the result in float64."""
    outcome = observe(function, *args, shapes=shapes)
    expected = in_float64(function, *args) if expected is None else expected
    assert_close(outcome.outputs, expected, tolerance)
    return outcome


def randomise(layer):
    """Give a built Keras layer biases, scales and statistics whose loss would show."""
    for seed, variable in enumerate(layer.weights):
        name = getattr(variable, "path", variable.name).rsplit("/", 1)[-1]
        values = random(*variable.shape, seed=seed)
        if name.startswith(("gamma", "scale", "moving_variance")):
            variable.assign(tf.cast(1 + 0.3 * np.tanh(values), variable.dtype))
        elif name.startswith(("bias", "beta", "moving_mean", "alpha")):
            variable.assign(tf.cast(0.2 * values, variable.dtype))
    return layer


def check_layer(layer, *args, call=None, shapes="batch", tolerance=2e-5):
    """As `check`, for a Keras layer or `call(layer, *args)`, against eager execution."""

    def function(*inputs):
        return call(layer, *inputs) if call else layer(*inputs)

    tensors = [tf.constant(arg) for arg in args]
    function(*tensors)
    randomise(layer)
    return check(function, *args, shapes=shapes, expected=function(*tensors), tolerance=tolerance)
