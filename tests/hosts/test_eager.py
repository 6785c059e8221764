"""Eager ops run on our kernels only under TF_ENABLE_ZENDNN_OPTS=1."""

from pathlib import Path

import pytest
import tensorflow as tf

from tests.support import kernel_calls, run_python


def test_eager_ops_stay_stock_by_default():
    with kernel_calls() as calls:
        assert tf.matmul([[1.0, 2.0]], [[3.0], [4.0]]).numpy().tolist() == [[11]]
    assert not calls


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_eager_kernels(onednn):
    env = {"TF_ENABLE_ZENDNN_OPTS": "1", "TF_ENABLE_ONEDNN_OPTS": onednn}
    run_python("-m", "pytest", "-q", Path(__file__).with_name("eager_cases.py"), env=env)
