"""Settings for every test. They must be in place before TensorFlow loads the plugin."""

import os
import random
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("ZENTF_VERIFY", "1")
_cache = tempfile.TemporaryDirectory(prefix="zentf-cache-")  # It goes with the process.
os.environ["ZENTF_CACHE_DIR"] = _cache.name

# With only the portable back end, the plugin leaves graphs alone unless it is asked.
if not {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split()):
    os.environ.setdefault("ZENTF_ISA", "portable")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Both lines of Keras draw their initial weights' seeds from here, so that a test repeats."""
    random.seed(0)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """On a larger machine, a test marked `two_threads` runs in a process of its own."""
    if not pyfuncitem.get_closest_marker("two_threads"):
        return None
    from tests.support.processes import ran_apart
    from zentf._library import thread_budget

    return (thread_budget() > 2 and ran_apart(pyfuncitem, "TF_NUM_INTRAOP_THREADS", "2")) or None


random.seed(0)  # For the models that modules make on import.
