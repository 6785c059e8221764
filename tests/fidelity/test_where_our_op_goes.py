"""Our op never reaches a program that may lack it: a converter's reader, or a remote worker."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import tf_optimizer

from tests.fidelity.common import run_cases, running
from tests.support import assert_close
from tests.support.graphs import random

v1 = tf.compat.v1
X, W, BIAS = random(1, 16), random(16, 16), random(16)
EXPECTED = np.maximum(X @ W + BIAS, 0)

each_device = pytest.mark.parametrize(
    "device",
    ["", "/job:localhost/replica:0/task:0/cpu:0", "/job:localhost/replica:0/task:0/device:CPU:0"],
    ids=["unpinned", "old_spelling", "pinned"],
)


@contextlib.contextmanager
def pinned_session(device):
    """A pinned graph looks like one that has been placed, and is about to run."""
    with tf.Graph().as_default(), v1.Session() as session, tf.device(device):
        x = v1.placeholder(tf.float32, [1, 16], "x")
        y = tf.nn.relu(x @ W + BIAS, "y")
        yield session, x, y
        with running("MatMul"):
            assert_close(session.run(y, {x: X}), EXPECTED)


def assert_runs_in_tflite(contents):
    assert b"Zentf" not in contents
    interpreter = tf.lite.Interpreter(model_content=contents)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
    interpreter.invoke()
    assert_close(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), EXPECTED)


@each_device
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("source", ["session", "frozen_graph", "saved_model"])
def test_tflite(source, device, tmp_path):
    converters = v1.lite.TFLiteConverter
    with pinned_session(device) as (session, x, y):
        if source == "session":
            converter = converters.from_session(session, [x], [y])
        elif source == "frozen_graph":
            (path := tmp_path / "graph.pb").write_bytes(session.graph_def.SerializeToString())
            converter = converters.from_frozen_graph(str(path), ["x"], ["y"])
        else:
            v1.saved_model.simple_save(session, str(tmp_path), {"x": x}, {"y": y})
            converter = converters.from_saved_model(str(tmp_path))
        assert_runs_in_tflite(converter.convert())


@each_device
@pytest.mark.parametrize("optimizers", [[], ["constfold", "dependency"]], ids=["default", "chosen"])
def test_grappler_called_by_a_tool(optimizers, device):
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.extend(optimizers)
    config.graph_options.rewrite_options.min_graph_nodes = -1
    with pinned_session(device) as (_, _, y):
        v1.add_to_collection("train_op", y)
        optimised = tf_optimizer.OptimizeGraph(config, v1.train.export_meta_graph())
    assert b"MatMul" in optimised.SerializeToString()
    assert b"Zentf" not in optimised.SerializeToString()


@each_device
def test_freezing_a_wrapped_graph(device):
    with pinned_session(device) as (session, _, _):
        graph = session.graph_def
    wrapped = v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    frozen = convert_variables_to_constants_v2(wrapped.prune("x:0", "y:0"))
    assert b"Zentf" not in frozen.graph.as_graph_def().SerializeToString()
    assert_close(frozen(tf.constant(X))[0], EXPECTED)


def cluster_of(**tasks):
    """Free ports on the loopback interface. They are held together so that they differ."""
    with contextlib.ExitStack() as stack:

        def address():
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            return f"127.0.0.1:{listener.getsockname()[1]}"

        return {job: [address() for _ in range(count)] for job, count in tasks.items()}


NO_PROXY = {"no_grpc_proxy": "127.0.0.1,localhost"}
WORKER = """
import json, sys, tensorflow as tf
server = tf.distribute.Server(json.loads(sys.argv[1]), "worker", 0)
sys.stdin.read()
"""


def test_a_worker_without_the_plugin():
    cluster = json.dumps(cluster_of(chief=1, worker=1))
    env = os.environ | NO_PROXY | {"TF_ENABLE_ZENDNN_OPTS": "0"}
    command = [sys.executable, "-c", WORKER, cluster]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE) as worker:
        try:
            settings = {"TF_CONFIG": None, "ZENTF_JOBS": None, **NO_PROXY}
            run_cases("stock_worker_cases.py", CLUSTER=cluster, **settings)
        finally:
            worker.kill()


def test_jobs_that_are_known_to_have_the_plugin():
    cluster = cluster_of(chief=1, worker=2, ps=2, scorer=1, score=1, scorers=1)
    config = {"cluster": cluster, "task": {"type": "worker", "index": 1}}
    run_cases("job_cases.py", TF_CONFIG=json.dumps(config), ZENTF_JOBS="ps,scorer", **NO_PROXY)
