"""Hold the estimates of `zentf explain` to real runs, and print those for larger machines.

Run it under `taskset` for fewer cores. A measured time is the median of compiled calls.
"""

import argparse
import statistics

import numpy as np

import zentf
from benchmarks.compare import SUITES
from benchmarks.models import MODELS
from zentf import _library
from zentf._cli import plan, timing


def report(case: str, topologies: list[plan.Topology], seconds: float) -> float:
    """Print the case's line, and return its estimate over its measured time."""
    name, _, batch = case.partition(":")
    model, make_inputs = MODELS[name]()
    inputs, fast = make_inputs(np.random.default_rng(0), int(batch or 1)), zentf.compile(model)

    def call() -> None:
        fast(inputs if len(inputs) > 1 else inputs[0])

    measured = 1e3 * statistics.median(timing.burst(call, seconds))
    plans = []
    for topology in (None, *topologies):
        for _ in range(2):  # The first may pack weights.
            with _library.rehearsal(topology) as forecast:
                call()
        plans.append(plan.summarise(forecast))
    cells = (f"{each['estimated_ms']:.3f} ({each['estimated_busy']:.0%})" for each in plans)
    print(f"| {case} | {measured:.3f} | {' | '.join(cells)} |", flush=True)
    return float(plans[0]["estimated_ms"] / measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=SUITES["main"].split(), help="MODEL:BATCH")
    parser.add_argument("--topologies", default="", help="as in 1x8,12x8")
    parser.add_argument("--seconds", type=float, default=2, help="for timing each case")
    args = parser.parse_args()
    names = list(filter(None, args.topologies.split(",")))
    topologies = list(map(plan.parse_topology, names))
    print(f"{_library.text('cpu_name')}, {_library.thread_budget()} threads. ms (cores busy)")
    print(f"| Case | Measured | {' | '.join(['Estimated', *names])} |")
    ratios = [report(case, topologies, args.seconds) for case in args.cases]
    low, mean, high = min(ratios), statistics.geometric_mean(ratios), max(ratios)
    print(f"Estimated over measured: {low:.2f} to {high:.2f}, geometric mean {mean:.2f}")


if __name__ == "__main__":
    main()
