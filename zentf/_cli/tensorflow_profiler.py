"""The time of each of TensorFlow's kernels, by its own profiler."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

# Not work, or a call whose own nodes are listed.
_IGNORED = ("_Arg", "_Retval", "NoOp", "PartitionedCall", "StatefulPartitionedCall")


class Event(NamedTuple):
    start: float
    end: float
    node: str
    op: str


def trace(run: Callable[[], object], calls: int) -> tuple[float, list[Event]]:
    """Return the seconds that so many calls take, and their kernels in starting order."""
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            start = time.perf_counter()
            for _ in range(calls):
                run()
            elapsed = time.perf_counter() - start
        space = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    return elapsed, sorted(_kernels(space))


def _kernels(space: Any) -> Iterator[Event]:
    for plane in space.planes:
        for line in plane.lines:
            for event in line.events:
                # A kernel's event is named "node:Op".
                node, _, op = plane.event_metadata[event.metadata_id].name.partition(":")
                if node == "EagerLocalExecute" and not op.startswith(" __"):  # Not a function.
                    node, op = f"eager{op}", op.strip()
                if op.isidentifier() and not op.startswith(_IGNORED):
                    start = 1e-9 * line.timestamp_ns + 1e-12 * event.offset_ps
                    yield Event(start, start + 1e-12 * event.duration_ps, node, op)
