"""Evidence that our kernels ran, and that their answers are right."""

import contextlib
import types
from collections import Counter
from pathlib import Path

import numpy as np

import zentf
from zentf._cli.timing import memory_mb


@contextlib.contextmanager
def kernel_calls():
    """Yield a Counter that, once the block ends, holds the kernel calls made inside it."""
    calls = Counter()
    before = Counter(zentf.kernel_calls())
    try:
        yield calls
    finally:
        calls.update(Counter(zentf.kernel_calls()) - before)


@contextlib.contextmanager
def peak_memory():
    """Yield an object whose `mebibytes`, once the block ends, is how far resident memory rose."""
    peak = types.SimpleNamespace()
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = memory_mb("VmRSS")
    yield peak
    peak.mebibytes = memory_mb("VmHWM") - before


def assert_close(actual, expected, tolerance=1e-5):
    """Compare arrays, or tuples, lists and dicts of them.

    The error may be `tolerance` times the largest finite magnitude in the expected array. Shapes,
    integers, NaNs and infinities must match exactly.
    """
    if isinstance(actual, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(actual, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            assert_close(one, other, tolerance)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.kind in "biuOSU":
        np.testing.assert_array_equal(actual, expected)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
