"""Running a Python function as a graph, with the plugin and without it.

Arguments are fed at run time, so TensorFlow cannot fold them. `shapes` says what the graph knows of
them: "static" everything, "batch" all but the first dimension, "rank" only the rank, "unknown"
nothing. It may also be a list with one shape, such as [None, 8], for each argument.
"""

import contextlib

import numpy as np
import tensorflow as tf

from tests.support.checks import kernel_calls

_KNOWN_SHAPE = {
    "static": lambda shape: shape,
    "batch": lambda shape: [None, *shape[1:]] if shape else [],
    "rank": lambda shape: [None] * len(shape),
    "unknown": lambda shape: None,
}


def random(*shape, seed=0):
    """Standard normal float32 values, the same for the same shape and seed."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@contextlib.contextmanager
def grappler_without(*options):
    """Turn off some of Grappler's passes for graphs that run inside this block, on this thread."""
    tf.config.optimizer.set_experimental_options(dict.fromkeys(options, False))
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options(dict.fromkeys(options, True))


def stock():
    """Graphs that run inside this block do not pass through the plugin."""
    return grappler_without("use_plugin_optimizers")


def as_graph(function, *args, shapes="static"):
    """A tf.function, traced once, for arguments like these."""
    tensors = [tf.convert_to_tensor(arg) for arg in args]
    if isinstance(shapes, str):
        shapes = [_KNOWN_SHAPE[shapes](tensor.shape.as_list()) for tensor in tensors]
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, tensors, strict=True)]
    return tf.function(lambda *inputs: function(*inputs), input_signature=specs, autograph=False)


def run(function, *args, shapes="static"):
    """Return the function's outputs as NumPy arrays, and the kernel calls that made them."""
    with kernel_calls() as calls:
        outputs = as_graph(function, *args, shapes=shapes)(*args)
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs), calls


def run_stock(function, *args, shapes="static"):
    """Return the outputs that stock TensorFlow gives."""
    with stock():
        outputs, calls = run(function, *args, shapes=shapes)
    assert not calls, "the reference ran on our kernels"
    return outputs
