"""Where a call's time goes: our steps by our own clock, the rest by TensorFlow's profiler."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from zentf import _library

# Not work, or a call whose own nodes are listed.
_IGNORED = ("_Arg", "_Retval", "NoOp", "PartitionedCall", "StatefulPartitionedCall")


class _Event(NamedTuple):
    start: float
    end: float
    node: str
    op: str


def profile(run: Callable[[], object], calls: int) -> dict[str, Any]:
    """Return means for one call: each node's time, longest first, and what is left of the whole."""
    regions = _library.kernel_calls()["_ZentfRegion"]
    with _library.recording() as record:
        for _ in range(calls):
            run()
    regions = _library.kernel_calls()["_ZentfRegion"] - regions
    seconds: defaultdict[tuple[str, str, str], float] = defaultdict(float)
    for step in record["steps"]:
        seconds["zentf", step["node"], step["op"]] += step["seconds"]
    elapsed, events = _trace(run, calls)
    for event in events:
        if not event.op.startswith("_Zentf"):
            seconds["tensorflow", event.node, event.op] += event.end - event.start
    return {
        "regions": round(regions / calls),
        "call_ms": 1e3 * elapsed / calls,
        "overhead_ms": 1e3 * max(0, elapsed - _covered(events)) / calls,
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


def _trace(run: Callable[[], object], calls: int) -> tuple[float, list[_Event]]:
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            start = time.perf_counter()
            for _ in range(calls):
                run()
            elapsed = time.perf_counter() - start
        space = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    return elapsed, sorted(_kernels(space))


def _kernels(space: Any) -> Iterator[_Event]:
    for plane in space.planes:
        for line in plane.lines:
            for event in line.events:
                # A kernel's event is named "node:Op".
                node, _, op = plane.event_metadata[event.metadata_id].name.partition(":")
                if node == "EagerLocalExecute" and not op.startswith(" __"):  # Not a function.
                    node, op = f"eager{op}", op.strip()
                if op.isidentifier() and not op.startswith(_IGNORED):
                    start = 1e-9 * line.timestamp_ns + 1e-12 * event.offset_ps
                    yield _Event(start, start + 1e-12 * event.duration_ps, node, op)


def _covered(events: list[_Event]) -> float:
    """For how long at least one of them was running."""
    total = reached = 0.0
    for event in events:
        total += max(0, event.end - max(event.start, reached))
        reached = max(reached, event.end)
    return total
