"""What the tests share. `tests.support.graphs` is apart because it imports TensorFlow."""

from tests.support.checks import assert_close, kernel_calls
from tests.support.processes import ROOT, run_python, run_snippet

__all__ = ["ROOT", "assert_close", "kernel_calls", "run_python", "run_snippet"]
