"""We obey PyTorch's number of threads, and run on those very threads."""

import concurrent.futures
import json

import pytest
import torch
from torch import nn

from tests.support import run_snippet
from tests.torch.common import assert_same, compiled

BUSY_THREADS = """
    import json, sys, time, torch
    from pathlib import Path

    def nanoseconds():
        tasks = Path("/proc/self/task").iterdir()
        first_word = lambda path: path.read_text().split()[0]
        return {(x.name, first_word(x / "comm")): int(first_word(x / "schedstat")) for x in tasks}

    torch.set_grad_enabled(False)
    fast, x = torch.compile(torch.nn.Linear(1024, 1024), backend="zentf"), torch.ones(512, 1024)
    for threads in (3, 1, 2):
        torch.set_num_threads(threads)
        fast(x)
        time.sleep(0.3)
        before = nanoseconds()
        for _ in range(20):
            fast(x)
        spent = {task: ns - before.get(task, 0) for task, ns in nanoseconds().items()}
        busy = sum(ns > max(spent.values()) / 20 for ns in spent.values())
        print(json.dumps([threads, busy, any("zentf" in name for _, name in spent)]))
"""


@pytest.mark.parametrize("env", [{}, {"OMP_PROC_BIND": "true"}, {"OMP_WAIT_POLICY": "PASSIVE"}])
def test_only_pytorchs_threads_work(env):
    for line in run_snippet(BUSY_THREADS, env=env).stdout.splitlines():
        threads, busy, has_workers = json.loads(line)
        assert 1 <= busy <= threads and not has_workers


def test_many_threads_may_call_at_once():
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))
    fast, inputs = compiled(model), torch.randn(8, 64, 256)
    fast(inputs[0])

    @torch.no_grad()
    def serve(x):
        for _ in range(30):
            assert_same(fast(x), model(x))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, inputs))


def test_deterministic_algorithms_give_the_same_bits_on_any_threads():
    model, x = nn.Linear(8192, 16), torch.randn(1, 8192)
    fast, before, results = compiled(model), torch.get_num_threads(), []
    torch.use_deterministic_algorithms(True)
    try:
        for threads in (1, 4):
            torch.set_num_threads(threads)
            results.append(fast(x))
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_num_threads(before)
    assert torch.equal(*results)
