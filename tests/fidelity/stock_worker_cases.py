"""Run by test_where_our_op_goes.py, beside a worker that lacks the plugin.

A server cannot be stopped, so it needs a process that ends.
"""

import json
import os

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import assert_equal, running
from tests.support import kernel_calls
from tests.support.graphs import as_graph

v1 = tf.compat.v1
CLUSTER = json.loads(os.environ["CLUSTER"])
ONES = np.ones((16, 16), np.float32)


@pytest.fixture(scope="module")
def chief():
    return tf.distribute.Server(CLUSTER, "chief", 0)


def layer(x):
    return tf.nn.relu(x @ ONES)


@pytest.mark.parametrize("job", ["worker", "chief"])
@pytest.mark.parametrize("function", [layer, tf.function(layer)], ids=["nodes", "call"])
def test_a_session(chief, function, job):
    """Nothing says that the chief is this process, so it is a remote job too."""
    with tf.Graph().as_default(), v1.Session(chief.target) as session, kernel_calls() as calls:
        x = v1.placeholder(tf.float32, [None, 16])
        with tf.device(f"/job:{job}/task:0"):
            y = function(x)
        assert_equal(session.run(y, {x: ONES}), 16)
    assert not calls


def test_a_function_that_is_partly_remote():
    workers = tf.train.ClusterSpec({"worker": CLUSTER["worker"]})
    tf.config.experimental_connect_to_cluster(workers, make_master_device_default=False)

    def model(x):
        with tf.device("/job:worker/replica:0/task:0/device:CPU:0"):
            x = layer(x)
        with tf.device("/job:localhost/replica:0/task:0/device:CPU:0"):
            return layer(x)

    with running("MatMul") as calls:
        assert_equal(as_graph(model, ONES)(ONES), 256)
    assert calls["_ZentfMatMul"] <= 1
