"""What does the plugin do to a model, and what is left to gain?"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from zentf._cli import display, plan
from zentf._cli.process import start_loaded_runner, start_runner
from zentf._cli.request import Request
from zentf._remedies import UNSEEN, remedy

TIMED_CALLS = 5

# They only pass tensors on, so the pass does not report them.
_PLUMBING = (
    *("Const", "Identity", "IdentityN", "VarHandleOp", "ReadVariableOp", "DisableCopyOnRead"),
    "_EagerConst",
    *("Switch", "Merge", "Enter", "Exit", "NextIteration"),
)
_UNSEEN = {"types": [], "code": UNSEEN, "reason": "it was not shown to the plugin"}

Row = dict[str, Any]


def examine(request: Request, topology: plan.Topology | None = None) -> dict[str, Any]:
    started = start_loaded_runner() if request.is_exported else start_runner({})
    with started as runner, display.progress() as progress:
        progress.add_task("Running the model", total=None)
        runner.call("require_active")
        load = runner.call("load", request)
        runner.call("feed", runner.call("lifelike_inputs"))
        profile = runner.call("profile", TIMED_CALLS)
        forecast = runner.call("rehearse", topology)
    return compose(str(request.model), load["inputs"], load["graphs"], profile, forecast)


def compose(model: str, inputs: Row, graphs: list[Row], profile: Row, forecast: Row) -> Row:
    stock = _grouped([t for t in profile["times"] if t["runs_in"] != "zentf"], lambda t: t["node"])
    left = {node["node"]: node for graph in graphs for node in graph["left"]}
    left |= {n["node"]: n for graph in graphs for n in graph["others"] if n["node"] in stock}
    for first, *_ in stock.values():
        if first["op"] not in _PLUMBING:
            unseen = {"node": first["node"], "op": first["op"], **_UNSEEN}
            left.setdefault(first["node"], unseen)
    ranked = [
        node | {"ms": _ms(stock.get(name, [])), "remedy": remedy(node)}
        for name, node in left.items()
    ]
    return {
        "model": model,
        "inputs": inputs,
        "taken": [step for graph in graphs for step in graph["taken"]],
        "left": sorted(ranked, key=lambda node: -node["ms"]),
        **profile,
        "plan": plan.summarise(forecast),
        "fallbacks": [],  # Only zentf.explain runs calls that can have any.
    }


def show(report: Row, top: int | None) -> None:
    times = report["times"]
    total = _ms(times) or 1
    ours = _ms([row for row in times if row["runs_in"] == "zentf"])
    regions = f"{report['regions']} region{'' if report['regions'] == 1 else 's'}"
    display.say(f"Model: {report['model']}")
    display.say(f"Inputs: {display.shapes(report['inputs'])}")
    display.say(f"Our steps have {ours / total:.0%} of the ops' time, in {regions}.")
    display.say(
        f"A call takes {report['call_ms']:.3f} ms under the profiler. For "
        f"{report['overhead_ms']:.3f} ms of that no op runs: the cost of the call itself, which "
        "zentf.compile lowers."
    )
    if fallbacks := report["fallbacks"]:
        rows = [(row["call"], row["reason"]) for row in fallbacks[:top]]
        display.table(["Call", "Reason"], rows, "Calls that fall back to a slower way")

    def figures(rows: list[Row]) -> tuple[int, str, str]:
        return len(rows), f"{_ms(rows):.3f}", f"{_ms(rows) / total:.0%}"

    kinds = _grouped(report["left"], lambda row: (row["op"], row["reason"]))
    title, groups = display.longest("Left with TensorFlow", list(kinds.values()), _ms, top)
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
    return ". ".join(filter(None, (row["reason"], row["remedy"])))


def _name(row: Row) -> str:
    return display.layer_name(row["node"])
