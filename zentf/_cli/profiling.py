"""Where a call's time goes: our steps by our own clock, the rest by TensorFlow's profiler."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from zentf import _library


def profile(run: Callable[[], object], calls: int) -> dict[str, Any]:
    """Return means for one call: each node's time, longest first, and what is left of the whole."""
    regions = _library.kernel_calls()["_ZentfRegion"]
    with _library.recording() as record:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        elapsed = time.perf_counter() - start
    regions = _library.kernel_calls()["_ZentfRegion"] - regions
    seconds: defaultdict[tuple[str, str, str], float] = defaultdict(float)
    for step in record["steps"]:
        seconds["zentf", step["node"], step["op"]] += step["seconds"]
    busy = sum(seconds.values())
    if "tensorflow" in sys.modules:  # An exported model runs without it.
        from zentf._cli import tensorflow_profiler

        elapsed, events = tensorflow_profiler.trace(run, calls)
        busy = _covered(events) or busy
        for event in events:
            if not event.op.startswith("_Zentf"):
                seconds["tensorflow", event.node, event.op] += event.end - event.start
    return {
        "regions": round(regions / calls),
        "call_ms": 1e3 * elapsed / calls,
        "overhead_ms": 1e3 * max(0, elapsed - busy) / calls,
        "times": [
            {"node": node, "op": op, "runs_in": place, "ms": 1e3 * total / calls}
            for (place, node, op), total in sorted(seconds.items(), key=lambda item: -item[1])
        ],
    }


def rehearse(run: Callable[[], object], topology: tuple[int, ...] | None) -> dict[str, Any]:
    for _ in range(2):  # The first may pack weights in a form that only its plan needs.
        with _library.rehearsal(topology) as forecast:
            run()
    return forecast


def _covered(events: list[Any]) -> float:
    """For how long at least one of them was running."""
    total = reached = 0.0
    for event in events:
        total += max(0, event.end - max(event.start, reached))
        reached = max(reached, event.end)
    return total
