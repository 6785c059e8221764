"""Random graphs give what eager execution in float64 gives.

For a longer search: ZENTF_TEST_GRAPHS=5000 ZENTF_TEST_SEED=1 pytest -s tests/differential
"""

import os
import random
from collections import Counter
from unittest import mock

import pytest

import zentf
from tests.differential.programs import SEED_BITS
from tests.differential.verdicts import Fault, compare
from tests.support import kernel_calls
from tests.support.processes import ran_apart
from zentf import _library

GRAPHS = int(os.environ.get("ZENTF_TEST_GRAPHS", "300"))
SEED = int(os.environ.get("ZENTF_TEST_SEED", "0"))
MODES = ["function", "function", "updated function", "session", "bare session", "bare session"]


# A change to a step makes seeds draw other graphs. Before one, move these to test_old_faults.py.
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
        pytest.param([3096069983, 614485688, 2248309098], "bare session", id="a tie by rounding"),
        pytest.param(
            [827667230632, 100809045390, 548373602114, 1055531548497, 597998444442, 445654375158],
            "updated function",
            id="transposes that moved to and fro",
        ),
    ],
)
def test_faults_found_before(seeds, mode):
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
        seeds = [choices.getrandbits(SEED_BITS) for _ in range(choices.randint(*lengths))]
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
    marks = ", marks=pytest.mark.two_threads" if mode.startswith("sharded") else ""
    return f'pytest.param({seeds}, "{mode}"{marks}),'


def test_random_graphs(tmp_path):
    with kernel_calls() as calls:
        verdicts = search(GRAPHS, (3, 6), MODES, compare, tmp_path)
    assert verdicts["ours"] > 0.7 * GRAPHS
    for op in ("MatMul", "Conv", "Norm", "Attention", "Embedding", "Loop", "Weights", "FakeQuant"):
        assert calls[f"_Zentf{op}"] > 0
    for op in ("PackRows", "Fourier", "Resample", "GatherNd"):
        assert calls[f"_Zentf{op}"] > 0


def test_random_graphs_when_exported(tmp_path):
    with mock.patch.object(zentf, "load", side_effect=zentf.load) as load:
        search(GRAPHS // 6, (3, 6), ["exported function"], compare, tmp_path)
    assert load.call_count > 0.5 * (GRAPHS // 6)


def test_random_graphs_with_other_sizes_than_they_declare(request, tmp_path):
    # With wrong sizes, oneDNN's kernels in stock TensorFlow write past their buffers.
    if not ran_apart(request.node, "TF_ENABLE_ONEDNN_OPTS", "0"):
        verdicts = search(GRAPHS // 6, (3, 6), ["misdeclared function"], compare, tmp_path)
        assert verdicts["ours"] > 0.02 * GRAPHS


# A batch that grew with the threads would make the same seeds draw other graphs on other machines.
@pytest.mark.two_threads
def test_random_graphs_on_a_batch_that_is_worth_sharding(tmp_path):
    def judge(seeds, mode):
        with _library.recording() as record:
            verdict = compare(seeds, mode)
        layer = next((step for step in record["steps"] if step["op"] == "_ZentfMatMul"), None)
        return "in shards" if verdict == "ours" and layer and layer["calls"] > 1 else verdict

    verdicts = search(GRAPHS // 2, (2, 4), ["sharded function"], judge, tmp_path)
    assert (verdicts["in shards"] > 0.05 * GRAPHS) == (_library.thread_budget() > 1)
