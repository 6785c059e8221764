"""What the fidelity tests share.

They hold the plugin to what stock TensorFlow does, so they must all pass on stock too. To check a
new one, run it with TF_ENABLE_ZENDNN_OPTS=0.
"""

import contextlib
import os
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support import kernel_calls, run_python
from tests.support.rewrites import observe

ON_STOCK = os.environ.get("TF_ENABLE_ZENDNN_OPTS") == "0"


@contextlib.contextmanager
def running(*steps):
    """Assert that the block runs these kinds of step, such as "MatMul", on our kernels."""
    with kernel_calls() as calls:
        yield calls
    if ON_STOCK:
        assert not calls
    else:
        assert all(calls[f"_Zentf{step}"] for step in steps), f"{steps} are not all in {calls}"


def result_of(function, *args, on, shapes="rank"):
    """Run the function as a graph that must use the step `on`. Variables are its weights."""
    with running(on):
        return observe(function, *args, shapes=shapes).outputs


def assert_equal(actual, expected):
    """Exactly, with NaN equal to NaN. A single number stands for every element."""
    __tracebackhide__ = True
    np.testing.assert_array_equal(np.float64(actual), np.float64(expected))


def variable(value):
    return tf.Variable(np.asarray(value, np.float32))


def conv(x, w):
    return tf.nn.conv2d(x, w, 1, "SAME")


def repeat(count, step, state):
    return tf.while_loop(lambda i, _: i < count, lambda i, s: (i + 1, step(s)), (0, state))[1]


def run_cases(name, **env):
    """Run a file of this folder in a process of its own, for settings that cannot be undone."""
    if ON_STOCK:
        env["TF_ENABLE_ZENDNN_OPTS"] = "0"
    run_python("-m", "pytest", "-q", "--tb=short", Path(__file__).with_name(name), env=env)
