"""Run by test_where_our_op_goes.py as worker 1 by TF_CONFIG, with ZENTF_JOBS=ps,scorer.

Every server is in this process, so its count of kernel calls shows which of them got our op.
"""

import json
import os

import numpy as np
import pytest
import tensorflow as tf

from tests.fidelity.common import ON_STOCK, assert_equal
from tests.support import kernel_calls

v1 = tf.compat.v1
ONES = np.ones((16, 16), np.float32)


@pytest.fixture(scope="module")
def servers():
    cluster = json.loads(os.environ["TF_CONFIG"])["cluster"]
    tasks = [(job, task) for job in cluster for task in range(len(cluster[job]))]
    return {task: tf.distribute.Server(cluster, *task) for task in tasks}


@pytest.mark.parametrize(
    ("job", "task", "ours"),
    [
        ("worker", 1, True),
        ("worker", 0, False),
        ("chief", 0, False),
        ("ps", 0, True),
        ("ps", 1, True),
        ("scorer", 0, True),
        ("score", 0, False),
        ("scorers", 0, False),
    ],
)
def test_which_tasks_get_our_op(servers, job, task, ours):
    with tf.Graph().as_default(), v1.Session(servers["worker", 1].target) as session:
        x = v1.placeholder(tf.float32, [None, 16])
        with tf.device(f"/job:{job}/task:{task}"):
            y = tf.nn.relu(x @ ONES)
        with kernel_calls() as calls:
            assert_equal(session.run(y, {x: ONES}), 16)
    assert calls["_ZentfMatMul"] == (ours and not ON_STOCK)
