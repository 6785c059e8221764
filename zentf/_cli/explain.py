"""What does the plugin do to a model?"""

from collections import Counter
from typing import Any

from zentf._cli import display, plan
from zentf._cli.process import start_runner
from zentf._cli.request import Request

_TIMED_CALLS = 5


def examine(request: Request, topology: plan.Topology | None = None) -> dict[str, Any]:
    with start_runner({}) as runner, display.progress() as progress:
        progress.add_task("Running the model", total=None)
        runner.call("require_active")
        load = runner.call("load", request)
        runner.call("feed", runner.call("lifelike_inputs"))
        times = runner.call("profile", _TIMED_CALLS)
        forecast = runner.call("rehearse", topology)
    return {
        "model": str(request.model),
        "inputs": load["inputs"],
        "taken": [step for graph in load["graphs"] for step in graph["taken"]],
        "left": [node for graph in load["graphs"] for node in graph["left"]],
        "times": times,
        "plan": plan.summarise(forecast),
    }


def show(report: dict[str, Any], top: int | None) -> None:
    display.say(f"Model: {report['model']}")
    display.say(f"Inputs: {display.shapes(report['inputs'])}")
    times, taken, left = report["times"], report["taken"], report["left"]
    total = sum(row["ms"] for row in times) or 1
    ms: Counter[tuple[str, str]] = Counter()
    for row in times:
        ms[row["node"], row["op"]] += row["ms"]

    def longest(title: str, rows: list[dict[str, Any]]) -> tuple[str, list[dict[str, Any]]]:
        return display.longest(title, rows, lambda row: ms[row["node"], row["op"]], top)

    def time(row: dict[str, Any]) -> str:
        return f"{ms[row['node'], row['op']]:.3f}"

    title, rows = longest("Taken", taken)
    header = ["Node", "Runs as", ">Nodes fused", ">ms"]
    display.table(header, [(_name(r), r["op"], len(r["nodes"]), time(r)) for r in rows], title)
    title, rows = longest("Costly nodes left with TensorFlow", left)
    header = ["Node", "Op", "Reason", ">ms"]
    display.table(header, [(_name(r), r["op"], r["reason"], time(r)) for r in rows], title)

    by_op: dict[tuple[str, str], list[float]] = {}
    for row in times:
        by_op.setdefault((row["op"], row["runs_in"]), []).append(row["ms"])
    display.table(
        ["Op", "Runs in", ">Nodes", ">ms", ">Share"],
        [
            (*key, len(parts), f"{sum(parts):.3f}", f"{sum(parts) / total:.0%}")
            for key, parts in sorted(by_op.items(), key=lambda item: -sum(item[1]))[:top]
        ],
        "Time per op, in one call",
    )
    plan.show(report["plan"], top)


def _name(row: dict[str, Any]) -> str:
    return display.layer_name(row["node"])
