"""Eager ops run on our kernels only under TF_ENABLE_ZENDNN_OPTS=1."""

import platform
from pathlib import Path

import pytest
import tensorflow as tf

from tests.support import kernel_calls, run_python

needs_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="only TensorFlow's x86 builds hand over eager ops"
)


def test_eager_ops_stay_stock_by_default():
    with kernel_calls() as calls:
        assert tf.matmul([[1.0, 2.0]], [[3.0], [4.0]]).numpy().tolist() == [[11]]
    assert not calls


def run_cases(onednn, selection):
    env = {"TF_ENABLE_ZENDNN_OPTS": "1", "TF_ENABLE_ONEDNN_OPTS": onednn}
    cases = Path(__file__).with_name("eager_cases.py")
    run_python("-m", "pytest", "-q", cases, "-k", selection, env=env)


@needs_x86
def test_eager_kernels():
    run_cases("0", "not onednn")


@needs_x86
def test_eager_kernels_beside_onednn():
    run_cases("1", "onednn")
