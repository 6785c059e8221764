"""Where a call's time goes."""

import sys
import time
from collections.abc import Callable
from typing import Any

from zentf import _library
from zentf._cli.timeline import UNATTRIBUTED, Owner, Spent

_OVERHEADS = ("executor", "dispatch", "tracing", UNATTRIBUTED.part)


Trace = Callable[[Callable[[], object], int], dict[Owner, Spent]]


def profile(
    run: Callable[[], object], calls: int, other_host: tuple[str, Trace] | None = None
) -> dict[str, Any]:
    """Return means for one call: the time of each part of it, and of each node, longest first.

    A host other than TensorFlow gives the name of its part, and its own profiler.
    """
    host, trace = other_host or ("tensorflow", _trace)
    regions = _library.kernel_calls()["_ZentfRegion"]
    with _library.recording() as record:
        spent = trace(run, calls)
    regions = _library.kernel_calls()["_ZentfRegion"] - regions
    if not any(owner.part == "zentf" for owner in spent):
        spent |= _steps_by_our_clock(record["steps"], spent[UNATTRIBUTED], run)
    parts = dict.fromkeys(("zentf", host, *_OVERHEADS), 0.0)
    for owner, seconds in spent.items():
        parts[owner.part] += 1e3 * seconds.wall / calls
    return {
        "regions": round(regions / calls),
        "call_ms": sum(parts.values()),
        "parts_ms": parts,
        "overhead_ms": sum(parts[part] for part in _OVERHEADS),
        "times": [
            {
                "node": owner.node,
                "op": owner.op,
                "runs_in": owner.part,
                "xla_function": owner.xla_function,
                "ms": 1e3 * seconds.wall / calls,
                "busy_ms": 1e3 * seconds.busy / calls,
            }
            for owner, seconds in sorted(spent.items(), key=lambda item: -item[1].wall)
            if owner.part not in _OVERHEADS
        ],
    }


def rehearse(run: Callable[[], object], topology: tuple[int, ...] | None) -> dict[str, Any]:
    for _ in range(2):  # The first may pack weights in a form that only its plan needs.
        with _library.rehearsal(topology) as forecast:
            run()
    return forecast


def without_profiler(run: Callable[[], object], calls: int) -> dict[Owner, Spent]:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return {UNATTRIBUTED: Spent(time.perf_counter() - start)}


def _trace(run: Callable[[], object], calls: int) -> dict[Owner, Spent]:
    if "tensorflow" not in sys.modules:  # An exported model runs without it.
        return without_profiler(run, calls)
    from zentf._cli import tensorflow_profiler

    return tensorflow_profiler.trace(run, calls)


def _steps_by_our_clock(
    steps: list[dict[str, Any]], rest: Spent, run: Callable[[], object]
) -> dict[Owner, Spent]:
    """Take steps that no profiler saw out of the `rest` of the time."""
    if not steps:
        return {}
    # Our clock sums over the shards, which run side by side.
    shards = {(step["node"], step["op"]): step["shards"] for step in rehearse(run, None)["steps"]}
    walls = [step["seconds"] / shards.get((step["node"], step["op"]), 1) for step in steps]
    scale = rest.wall / max(rest.wall, sum(walls))
    return {
        Owner("zentf", step["node"], step["op"]): Spent(scale * wall, step["seconds"])
        for step, wall in zip(steps, walls, strict=True)
    } | {UNATTRIBUTED: Spent(max(0, rest.wall - sum(walls)))}
