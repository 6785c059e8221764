"""Where a model's time goes: our steps by our own clock, the rest by TensorFlow's profiler."""

import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from zentf import _library

# Not work, or a call whose own nodes are listed.
_IGNORED = ("_Zentf", "_Arg", "_Retval", "NoOp", "PartitionedCall", "StatefulPartitionedCall")


def time_per_op(run: Callable[[], object], calls: int) -> list[dict[str, Any]]:
    """Return each node's mean time in a call of the model, longest first."""
    with _library.recording() as record:
        for _ in range(calls):
            run()
    totals = [("zentf", step["node"], step["op"], step["seconds"]) for step in record["steps"]]
    totals += [("tensorflow", *key, seconds) for key, seconds in _stock_nodes(run, calls).items()]
    return [
        {"node": node, "op": op, "runs_in": place, "ms": 1e3 * seconds / calls}
        for place, node, op, seconds in sorted(totals, key=lambda total: -total[-1])
    ]


def _stock_nodes(run: Callable[[], object], calls: int) -> dict[tuple[str, str], float]:
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            for _ in range(calls):
                run()
        space = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    picoseconds: Counter[tuple[str, str]] = Counter()
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            # A kernel's event is named "node:Op".
            node, _, op = plane.event_metadata[event.metadata_id].name.partition(":")
            if op.isidentifier() and not op.startswith(_IGNORED):
                picoseconds[node, op] += event.duration_ps
    return {key: total * 1e-12 for key, total in picoseconds.items()}
