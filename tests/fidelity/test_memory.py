"""Memory stays near stock's, and within what docs/limits.md states."""

from tests.fidelity.common import run_cases


def test_memory():
    # With oneDNN, TensorFlow keeps a pool of its own. Each thread has its own scratch.
    run_cases("memory_cases.py", TF_ENABLE_ONEDNN_OPTS="0", TF_NUM_INTRAOP_THREADS="2")
