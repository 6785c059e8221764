"""What does the plugin do to a model, and what is left to gain?"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from zentf._cli import display, plan
from zentf._cli.process import start_loaded_runner, start_onnx_runner, start_runner
from zentf._cli.request import Request
from zentf._remedies import EAGER, UNSEEN, XLA, advice, advice_for_onnx, advice_for_pytorch

TIMED_CALLS = 5

# They only pass tensors on, so the pass does not report them.
_PLUMBING = (
    *("Const", "Identity", "IdentityN", "VarHandleOp", "ReadVariableOp", "DisableCopyOnRead"),
    *("_EagerConst", "_Send", "_Recv", "_HostSend", "_HostRecv"),
    *("Switch", "Merge", "Enter", "Exit", "NextIteration"),
)

# Each part of a call: its name, and what a user can do about it.
_PARTS = {
    "zentf": ("Our steps", ""),
    "tensorflow": ("TensorFlow's ops", ""),
    "pytorch": ("PyTorch's ops", ""),
    "onnxruntime": ("ONNX Runtime's ops", ""),
    "executor": (
        "Running graphs",
        "TensorFlow schedules nodes, and runs those too quick to time, as in a loop that it keeps. "
        "Leaving it fewer nodes lowers this",
    ),
    "dispatch": (
        "Calling tf.function",
        "It checks and converts arguments. zentf.compile lowers this",
    ),
    "tracing": (
        "Tracing",
        "A tf.function is traced again in each call. Create it once, and pass it tensors of the "
        "same shapes, or give it an input_signature",
    ),
    "unattributed": (
        "Not attributed",
        "Code outside any graph: yours, Keras's, or the passing of inputs and results. "
        "zentf.compile lowers only what is spent on calling the model",
    ),
}
_PYTORCH_PARTS = _PARTS | {
    "unattributed": (
        "Not attributed",
        "Code outside any graph: yours, the model's at a graph break, or the guards and the "
        "wrappers of torch.compile",
    ),
}

_ONNX_PARTS = _PARTS | {
    "unattributed": (
        "Not attributed",
        "Scheduling nodes, and passing inputs and results. For a session's own run, it includes "
        "the nodes that stay with ONNX Runtime, which `zentf explain FILE` lists",
    ),
}

Row = dict[str, Any]


class _Host(NamedTuple):
    name: str
    parts: dict[str, tuple[str, str]]
    advise: Callable[[Row], str]


# By the names of their parts of a call.
_HOSTS = {
    "tensorflow": _Host("TensorFlow", _PARTS, advice),
    "pytorch": _Host("PyTorch", _PYTORCH_PARTS, advice_for_pytorch),
    "onnxruntime": _Host("ONNX Runtime", _ONNX_PARTS, advice_for_onnx),
}


def _host_of(profile: Row) -> _Host:
    return next(host for part, host in _HOSTS.items() if part in profile["parts_ms"])


def examine(request: Request, topology: plan.Topology | None = None) -> dict[str, Any]:
    start = start_onnx_runner if request.is_onnx else start_runner
    started = start_loaded_runner() if request.is_exported else start({})
    with started as runner, display.progress() as progress:
        progress.add_task("Running the model", total=None)
        runner.call("require_active")
        load = runner.call("load", request)
        runner.call("feed", runner.call("lifelike_inputs"))
        profile = runner.call("profile", TIMED_CALLS)
        forecast = runner.call("rehearse", topology)
    return compose(str(request.model), load["inputs"], load["graphs"], profile, forecast)


def compose(model: str, inputs: Row, graphs: list[Row], profile: Row, forecast: Row) -> Row:
    reported = {n["node"]: n for graph in graphs for n in (*graph["others"], *graph["left"])}
    ran = [row for row in profile["times"] if row["runs_in"] != "zentf"]
    left = [
        _with_reason(row, reported.get(row["node"]))
        for row in ran
        if row["op"] not in _PLUMBING or row["node"] in reported
    ]
    # Costly nodes that this call did not reach, as in a branch not taken.
    idle = {n["node"]: n for graph in graphs for n in graph["left"]}
    for row in ran:
        idle.pop(row["node"], None)
    left += [node | {"xla_function": None, "ms": 0.0} for node in idle.values()]
    advise = _host_of(profile).advise
    return {
        "model": model,
        "inputs": inputs,
        "taken": [step for graph in graphs for step in graph["taken"]],
        "left": [node | {"remedy": advise(node)} for node in left],
        **profile,
        "plan": plan.summarise(forecast),
        "fallbacks": [],  # Only zentf.explain runs calls that can have any.
    }


def _with_reason(timed: Row, reported: Row | None) -> Row:
    """Return the entry of `left` for a row of `times`, given what the pass said of the node."""
    node: Row = {key: timed[key] for key in ("node", "op", "xla_function", "ms")} | {"types": []}
    if (function := timed["xla_function"]) is not None:
        called = f"the function '{function}'" if function else "a function"
        return node | {"code": XLA, "reason": f"XLA runs {called}, which has jit_compile=True"}
    if reported:
        return node | reported
    if timed["runs_in"] == "onnxruntime":
        return node | {
            "code": UNSEEN,
            "reason": "ONNX Runtime made it of nodes that stayed with it",
        }
    if timed["node"].startswith("eager "):
        return node | {"code": EAGER, "reason": "it ran eagerly, outside any graph"}
    return node | {"code": UNSEEN, "reason": "the plugin has no report on its graph"}


def show(report: Row, top: int | None) -> None:
    times, parts = report["times"], report["parts_ms"]
    host, meanings, _ = _host_of(report)

    def share(ms: float) -> str:
        fraction = ms / (report["call_ms"] or 1)
        if 0.99 < fraction < 1:
            return ">99%"
        return "<1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"

    regions = f"{report['regions']} region{'' if report['regions'] == 1 else 's'}"
    display.say(f"Model: {report['model']}")
    display.say(f"Inputs: {display.shapes(report['inputs'])}")
    display.say(
        f"A call takes {report['call_ms']:.3f} ms under the profiler. "
        f"Our steps have {share(parts['zentf'])} of that, in {regions}."
    )
    display.table(
        ["Part", ">ms", ">Share", "What it is"],
        [
            (name, f"{parts[part]:.3f}", share(parts[part]), meaning)
            for part, (name, meaning) in meanings.items()
            if parts.get(part)
        ],
        "Where the call's time goes",
    )
    if fallbacks := report["fallbacks"]:
        rows = [(row["call"], row["reason"]) for row in fallbacks[:top]]
        display.table(["Call", "Reason"], rows, "Calls that fall back to a slower way")

    def figures(rows: list[Row]) -> tuple[int, str, str]:
        return len(rows), f"{_ms(rows):.3f}", share(_ms(rows))

    if report["left"] is not None:
        kinds = _grouped(report["left"], lambda row: (row["op"], _advice(row)))
        title, groups = display.longest(f"Left with {host}", list(kinds.values()), _ms, top)
        display.table(
            ["Op", "Longest node", ">Nodes", ">ms", ">Share", "Reason"],
            [(rows[0]["op"], _name(rows[0]), *figures(rows), _advice(rows[0])) for rows in groups],
            title,
        )

    steps = _grouped(times, lambda row: (row["node"], row["op"]))

    def time(step: Row) -> float:
        return _ms(steps.get((step["node"], step["op"]), []))

    title, taken = display.longest("Taken", report["taken"], time, top)
    header = ["Node", "Runs as", ">Nodes fused", ">ms"]
    display.table(
        header, [(_name(r), r["op"], len(r["nodes"]), f"{time(r):.3f}") for r in taken], title
    )

    by_op = _grouped(times, lambda row: (row["op"], row["runs_in"])).values()
    display.table(
        ["Op", "Runs in", ">Nodes", ">ms", ">Share"],
        [
            (rows[0]["op"], rows[0]["runs_in"], *figures(rows))
            for rows in sorted(by_op, key=_ms, reverse=True)[:top]
        ],
        "Time per op, in one call",
    )
    plan.show(report["plan"], top)


def _grouped(rows: list[Row], key: Callable[[Row], Hashable]) -> dict[Hashable, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def _ms(rows: list[Row]) -> float:
    return float(sum(row["ms"] for row in rows))


def _advice(row: Row) -> str:
    return f"{row['reason']}. {row['remedy']}"


def _name(row: Row) -> str:
    return display.layer_name(row["node"])
