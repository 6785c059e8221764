"""What each thread does during a call, by TensorFlow's own profiler."""

import dataclasses
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from zentf._cli.timeline import UNATTRIBUTED, Owner, Span, Spent, divide

_ALL_CALLS = "zentf.explain"

# An asynchronous kernel has these two events in place of one named "node:Op".
_ASYNC_START = "ExecutorState::ProcessAsync::Start"
_ASYNC_DONE = "ExecutorState::ProcessAsync::Done"

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_NOT_WORK = ("_Arg", "_Retval", "NoOp")
# They have other nodes or steps do their work, often on other threads.
_DELEGATES = re.compile(r"(Stateless)?(If|While|Case)|Iterator.*|.*Dataset.*|_ZentfRegion")
# As in "__inference_block_12", and in "a_inference_block_12__.1" for XLA's module.
_FUNCTION_NAME = re.compile(r"_(?:inference|forward)_(.+?)_\d+(?:__|\.|$)")

_EXECUTOR = Owner("executor")


def trace(run: Callable[[], object], calls: int) -> dict[Owner, Spent]:
    """Return what the seconds of so many calls are spent on."""
    profiler = tf.profiler.experimental
    with tempfile.TemporaryDirectory() as folder:
        with profiler.Profile(folder), profiler.Trace(_ALL_CALLS):
            for _ in range(calls):
                run()
        space = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    spans = [span for plane in space.planes for span in _Plane(plane).spans()]
    whole = next(span for span in spans if span.owner == UNATTRIBUTED)
    return divide(spans, whole.start, whole.end)


class _Plane:
    def __init__(self, plane: Any) -> None:
        self._plane = plane
        self._names = {key: each.name for key, each in plane.event_metadata.items()}
        self._stat_names = {key: each.name for key, each in plane.stat_metadata.items()}
        self._started: dict[int, Span] = {}
        self._done: dict[int, float] = {}

    def spans(self) -> Iterator[Span]:
        for line in self._plane.lines:
            yield from self._spans_of(line)
        # Once it has been started, a kernel may go on with its work on a thread of its own.
        for launch, span in self._started.items():
            end = self._done.get(launch, span.end)
            yield dataclasses.replace(span, end=end, thread=None, waits=True)

    def _spans_of(self, line: Any) -> list[Span]:
        spans: list[Span] = []
        around: list[Span] = []
        for event in sorted(line.events, key=lambda event: (event.offset_ps, -event.duration_ps)):
            name = self._names[event.metadata_id]
            start = 1e-9 * line.timestamp_ns + 1e-12 * event.offset_ps
            while around and around[-1].end <= start:
                around.pop()
            if name == _ASYNC_DONE:
                self._done[self._stats(event)["_c"]] = start
            elif owner := self._owner(name, event):
                if around and _is_part_of_eager_op(owner, around[-1].owner):
                    continue
                waits = not owner.op or bool(_DELEGATES.fullmatch(owner.op))
                span = Span(start, start + 1e-12 * event.duration_ps, line.id, owner, waits)
                spans.append(span)
                around.append(span)
                if name == _ASYNC_START:
                    self._started[self._stats(event)["_p"]] = span
            elif around and around[-1].owner.xla_function == "":
                self._identify_call(around[-1], name, event)
        return spans

    def _owner(self, name: str, event: Any) -> Owner | None:
        if name == _ALL_CALLS:
            return UNATTRIBUTED
        if name in ("KernelAndDeviceFunc::Run", "SessionRun"):
            return _EXECUTOR
        if name == _ASYNC_START:
            stats = self._stats(event)
            return _kernel(stats["name"], stats["kernel_type"])
        node, _, op = name.partition(":")
        if node == "EagerLocalExecute" and not op.startswith(" __"):  # Not a function.
            return Owner("tensorflow", f"eager{op}", op.strip())
        if node == op and op.startswith("__"):  # Only XLA runs a whole function as one kernel.
            function = _function_name(op)
            return Owner("tensorflow", function or node, "XlaLaunch", function)
        if op.isidentifier():
            return _kernel(node, op)
        how = self._stats(event).get("tf_function_call", "")
        if how.startswith(("traced", "notTraced")):
            return Owner("tracing" if how.startswith("traced") else "dispatch")
        return None

    def _identify_call(self, call: Span, name: str, event: Any) -> None:
        """Only the events inside a call tell who runs its function."""
        if name == "PartitionedCallOp":  # TensorFlow does, and its nodes have their own events.
            call.owner, call.waits = _EXECUTOR, True
        elif module := self._stats(event).get("hlo_module"):
            call.owner = call.owner._replace(xla_function=_function_name(module))

    def _stats(self, event: Any) -> dict[str, Any]:
        return {
            self._stat_names[stat.metadata_id]: (
                self._stat_names[stat.ref_value] if kind == "ref_value" else getattr(stat, kind)
            )
            for stat in event.stats
            if (kind := stat.WhichOneof("value"))
        }


def _kernel(node: str, op: str) -> Owner | None:
    if op in _NOT_WORK:
        return None
    part = "zentf" if op.startswith("_Zentf") else "tensorflow"
    return Owner(part, node, op, "" if op in _CALLS else None)


def _is_part_of_eager_op(inner: Owner, outer: Owner) -> bool:
    """TensorFlow may run an eager op as a function of one node."""
    return outer.node.startswith("eager ") and (inner == _EXECUTOR or inner.op == outer.op)


def _function_name(mangled: str) -> str:
    found = _FUNCTION_NAME.search(mangled)
    return found[1] if found else ""
