"""Random graphs give what eager execution in float64 gives.

For a longer search: ZENTF_TEST_GRAPHS=5000 ZENTF_TEST_SEED=1 pytest -s tests/differential
"""

import os
import random
from collections import Counter

import pytest

from tests.differential.verdicts import Fault, compare
from tests.support import kernel_calls, run_python
from zentf import _library

GRAPHS = int(os.environ.get("ZENTF_TEST_GRAPHS", "350"))
SEED = int(os.environ.get("ZENTF_TEST_SEED", "0"))
MODES = [
    "function", "function", "updated function", "misdeclared function", "session", "bare session",
    "bare session",
]  # fmt: skip


def ran_on_two_threads(request):
    """With more threads than two, run the test in a process that has two, and return True.

    There is a shard for each thread. A batch that grew with them would make the same seeds draw
    different graphs on different machines.
    """
    # The budget takes no account of this setting until a kernel has run.
    if os.environ.get("TF_NUM_INTRAOP_THREADS") == "2" or _library.thread_budget() <= 2:
        return False
    arguments = "-m", "pytest", "-qs", "-p", "no:cacheprovider", request.node.nodeid
    print(run_python(*arguments, env={"TF_NUM_INTRAOP_THREADS": "2"}, timeout=None).stdout)
    return True


# A change to the steps makes seeds draw other graphs. Before one, move these to test_old_faults.py.
@pytest.mark.parametrize(
    ("seeds", "mode"),
    [
        pytest.param([4030988164, 1866418233], "function", id="a regrouped epilogue"),
        pytest.param([208529981, 347712949], "function", id="a batch norm's large mean"),
        pytest.param([2494711552, 2218158118], "function", id="Winograd beside zeros"),
        pytest.param([3628735802, 1736429881], "function", id="Winograd beside a fill"),
        pytest.param([2844990639, 1429270290], "misdeclared function", id="a wrong size"),
        pytest.param([1108127948, 2563350216], "function", id="a loop of no iterations"),
        pytest.param(
            [1582721066, 3490157704, 452736874], "updated function", id="a view between two layers"
        ),
    ],
)
def test_faults_found_before(seeds, mode, request):
    if not (mode.startswith("sharded") and ran_on_two_threads(request)):
        assert compare(seeds, mode) != "stock's alone"


def shortest(seeds, mode, fault):
    """The fewest steps that still show a fault, and that fault."""
    for length in range(2, len(seeds)):
        try:
            compare(seeds[:length], mode)
        except Fault as earlier:
            return seeds[:length], earlier
    return seeds, fault


def search(graphs, lengths, modes, judge, folder):
    """Count the verdicts that `judge` gives on random seeds and modes. Go on after a fault."""
    verdicts, faults, latest = Counter(), [], folder / "latest"
    print(f"\nIf the process dies, its last graph is in {latest}")
    choices = random.Random(SEED)
    for _ in range(graphs):
        seeds = [choices.getrandbits(32) for _ in range(choices.randint(*lengths))]
        mode = choices.choice(modes)
        latest.write_text(as_case(seeds, mode))
        try:
            verdicts[judge(seeds, mode)] += 1
        except Fault as fault:
            seeds, first = shortest(seeds, mode, fault)
            faults.append(f"# {first}\n{as_case(seeds, mode)}")
            print(faults[-1], flush=True)
    print(dict(verdicts))
    if faults:
        pytest.fail("\n".join(["For test_faults_found_before:", *faults]), pytrace=False)
    return verdicts


def as_case(seeds, mode):
    return f'pytest.param({seeds}, "{mode}"),'


def test_random_graphs(tmp_path):
    with kernel_calls() as calls:
        verdicts = search(GRAPHS, (3, 6), MODES, compare, tmp_path)
    assert verdicts["ours"] > 0.7 * GRAPHS
    for op in ("MatMul", "Conv", "Norm", "Attention", "Embedding", "Loop", "Weights"):
        assert calls[f"_Zentf{op}"] > 0


def test_random_graphs_on_a_batch_that_is_worth_sharding(request, tmp_path):
    if ran_on_two_threads(request):
        return

    def judge(seeds, mode):
        with _library.recording() as record:
            verdict = compare(seeds, mode)
        layer = next((step for step in record["steps"] if step["op"] == "_ZentfMatMul"), None)
        return "in shards" if verdict == "ours" and layer and layer["calls"] > 1 else verdict

    verdicts = search(GRAPHS // 2, (2, 4), ["sharded function"], judge, tmp_path)
    assert (verdicts["in shards"] > 0.05 * GRAPHS) == (_library.thread_budget() > 1)
