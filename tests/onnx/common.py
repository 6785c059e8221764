"""Building small ONNX models, and holding the provider's answers to ONNX Runtime's own."""

import collections
import contextlib
import itertools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import zentf
from zentf import _library

RELEASE = tuple(map(int, onnxruntime.__version__.split(".")[:3]))
REGION = "_ZentfRegion"


class Builder:
    """`b.Relu(x)` adds a node and gives its output's name. An array becomes an initialiser."""

    def __init__(self, opset=17, seed=0, outer=None):
        self.opset = opset
        self.rng = outer.rng if outer else np.random.default_rng(seed)
        self._numbers = outer._numbers if outer else itertools.count()
        self.nodes, self.inputs, self.initialisers = [], [], []
        self.feeds = {}

    def input(self, example, shape=None):
        """`shape` is the one that the file declares. Its strings are open sizes."""
        example = np.asarray(example)
        name = f"x{next(self._numbers)}"
        kind = helper.np_dtype_to_tensor_dtype(example.dtype)
        declared = example.shape if shape is None else shape
        self.inputs.append(helper.make_tensor_value_info(name, kind, declared))
        self.feeds[name] = example
        return name

    def random(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(np.float32)

    def weight(self, *shape):
        """Scaled so that a layer keeps the size of its input."""
        return self.random(*shape, scale=(np.prod(shape) / max(shape, default=1)) ** -0.5 / 2)

    def tensor(self, array):
        """For an attribute."""
        return numpy_helper.from_array(array)

    def name_of(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.float32(operand) if isinstance(operand, float) else np.asarray(operand)
        array = array.astype(np.int64) if isinstance(operand, list) and not operand else array
        name = f"w{next(self._numbers)}"
        self.initialisers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def __getattr__(self, op):
        def add(*operands, outputs=1, domain="", name=None, **attributes):
            inputs = list(map(self.name_of, operands))
            name = name or f"{op}_{next(self._numbers)}"
            results = [f"{name}:{i}" for i in range(outputs)]
            self.nodes.append(
                helper.make_node(op, inputs, results, name, None, domain, **attributes)
            )
            return results[0] if outputs == 1 else results

        return add

    def graph(self, *outputs):
        described = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(
            self.nodes, f"graph {outputs}", self.inputs, described, self.initialisers
        )

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)


def quiet_options():
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return options


def serialised(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def stock(model, optimise=False):
    """Without its rewrites, ONNX Runtime does what the nodes say."""
    options = quiet_options()
    options.intra_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(serialised(model), options, ["CPUExecutionProvider"])


def ours(model, take_all=True, options=None, **precision):
    options = options or quiet_options()
    options.add_session_config_entry("ep.zentfexecutionprovider.take_all", str(int(take_all)))
    session = zentf.onnx_session(serialised(model), options, **precision)
    assert session.get_providers()[0] == "ZentfExecutionProvider"
    return session


@contextlib.contextmanager
def counting():
    """Yield a Counter that, once the block ends, has the calls of each of our ops."""
    calls, before = collections.Counter(), zentf.kernel_calls()
    yield calls
    calls.update({op: n - before[op] for op, n in zentf.kernel_calls().items() if n > before[op]})


def with_rest(model, **options):
    """Return our session, and why each node that stays with ONNX Runtime does, by its op."""
    with _library.recording() as record:
        session = ours(model, **options)
    nodes = [node for graph in record["graphs"] for node in graph["left"] + graph["others"]]
    return session, {node["op"]: node["reason"] for node in nodes}


def assert_close(got, expected, tolerance=2e-5, least_scale=1e-30):
    """The tolerance is relative to each output's largest finite magnitude."""
    assert len(got) == len(expected)
    for own, wanted in zip(got, expected, strict=True):
        assert (own.dtype, own.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(own, wanted)
            continue
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=least_scale).astype(np.float64)
        np.testing.assert_allclose(own, wanted, rtol=0, atol=tolerance * scale)


def check(b, *outputs, more_feeds=(), stays=(), tolerance=2e-5, **options):
    """Assert that only those ops stay, and that the answers are right. Return our ops' calls.

    Each of `more_feeds` has an array for each input.
    """
    model = b.model(*outputs)
    (session, rest), reference = with_rest(model, **options), stock(model)
    assert rest.keys() == set(stays), rest
    with counting() as calls:
        assert_close(session.run(None, b.feeds), reference.run(None, b.feeds), tolerance)
    for arrays in more_feeds:
        feeds = dict(zip(b.feeds, arrays, strict=True))
        assert_close(session.run(None, feeds), reference.run(None, feeds), tolerance)
    return calls
