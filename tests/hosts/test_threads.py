"""The plugin keeps to the process's limits, and leaves the process as it found it.

Each scenario needs a process of its own, so this file runs itself.
"""

import contextlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support import kernel_calls, run_python
from zentf import _library

MASK_IGNORED = 77  # An exit status.
CPUS = int(sys.argv[2]) if __name__ == "__main__" else len(_library.cpus())


def workers():
    found = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            if (task / "comm").read_text() == "zentf-worker\n":
                found.append(task)
    return found


def multiply():
    """A product large enough for several threads."""
    import tensorflow as tf

    ones = np.ones((512, 512), "f")
    with kernel_calls() as calls:
        product = tf.function(lambda a, b: tf.nn.relu(a @ b), autograph=False)(ones, ones)
    assert (product.numpy() == 512).all()
    assert calls["_ZentfMatMul"] >= 1


def one_intra_op_thread():
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    multiply()
    assert (_library.thread_budget(), workers()) == (1, [])


def one_cpu_in_the_affinity_mask():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if len(os.sched_getaffinity(0)) > 1:
        sys.exit(MASK_IGNORED)
    os.environ["TF_NUM_INTRAOP_THREADS"] = "8"
    multiply()
    assert (_library.thread_budget(), workers()) == (1, [])


def budget_is(threads, source):
    multiply()
    multiply()  # Python's own setting is read between calls.
    assert _library.thread_budget() == threads
    assert threads == CPUS or _library.text("private_budget_source") == source
    assert len(workers()) < threads


def one_open_mp_thread():
    os.environ["OMP_NUM_THREADS"] = "1,4"
    budget_is(1, "OMP_NUM_THREADS")


def open_mp_yields_to_the_environment():
    os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS=str(CPUS))
    budget_is(CPUS, None)


def open_mp_yields_to_a_setting_that_equals_the_default():
    os.environ["OMP_NUM_THREADS"] = "1"
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(len(os.sched_getaffinity(0)))
    budget_is(CPUS, None)


def open_mp_that_is_no_number():
    os.environ["OMP_NUM_THREADS"] = "1 or 2"
    budget_is(CPUS, None)


def many_callers_then_none():
    def state():
        keeps_denormals = np.float32(1e-38) / np.float32(100) > 0
        return os.sched_getaffinity(0), keeps_denormals

    before = state()
    import tensorflow  # noqa: F401

    assert workers() == []
    multiply()
    assert state() == before
    assert bool(workers()) == (_library.thread_budget() > 1)

    with ThreadPoolExecutor(8) as callers:
        for call in [callers.submit(multiply) for _ in range(16)]:
            call.result()
    assert len(workers()) < _library.thread_budget()

    # A thread that spins is never in the state S.
    deadline = time.monotonic() + 300
    while any((task / "stat").read_text().split()[2] != "S" for task in workers()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def every_thread_keeps_its_affinity():
    """But a worker may keep to the CPUs that share an L3."""

    def masks(tasks):
        found = set()
        for task in tasks:
            with contextlib.suppress(ProcessLookupError):  # It has just ended.
                found.add(frozenset(os.sched_getaffinity(int(task.name))))
        return found

    def cluster_of(cpu):
        shared = Path(f"/sys/devices/system/cpu/cpu{cpu}/cache/index3/shared_cpu_list")
        return shared.read_text() if shared.exists() else None

    everywhere = frozenset(os.sched_getaffinity(0))
    clusters = {
        frozenset(c for c in everywhere if cluster_of(c) == cluster_of(cpu)) for cpu in everywhere
    }
    for _ in range(10):
        multiply()
    for _ in range(600):  # A worker that was woken too late to help may not have run yet.
        if not masks(workers()) <= clusters | {everywhere}:
            time.sleep(0.1)
            multiply()
    assert masks(workers()) <= clusters | {everywhere}
    assert masks(set(Path("/proc/self/task").iterdir()) - set(workers())) == {everywhere}


def forked_children():
    def in_child(function):
        if (child := os.fork()) == 0:
            function()
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0

    import tensorflow  # noqa: F401

    in_child(multiply)
    multiply()
    # TensorFlow's own threads are gone in this child, so it can do no more than leave.
    in_child(lambda: os._exit(0))
    multiply()


@pytest.mark.parametrize(
    "scenario",
    [
        one_intra_op_thread,
        one_cpu_in_the_affinity_mask,
        one_open_mp_thread,
        open_mp_yields_to_the_environment,
        open_mp_yields_to_a_setting_that_equals_the_default,
        open_mp_that_is_no_number,
        many_callers_then_none,
        every_thread_keeps_its_affinity,
        forked_children,
    ],
)
def test_in_a_fresh_process(scenario):
    arguments = ("-m", "tests.hosts.test_threads", scenario.__name__, CPUS)
    unset = {"OMP_NUM_THREADS": None, "TF_NUM_INTRAOP_THREADS": None}
    process = run_python(*arguments, env=unset, check=False)
    if process.returncode == MASK_IGNORED:
        pytest.skip("the affinity mask cannot be narrowed, as when the CPUs are simulated")
    assert process.returncode == 0, process.stdout + process.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()
