"""What does the plugin do to a model?"""

import re
from collections import Counter
from typing import Any

from zentf._cli import display
from zentf._cli.process import start_runner
from zentf._cli.request import Request

_TIMED_CALLS = 5
# An inlined loop body, an inlined call, and a stage of Grappler.
_ADDED_TO_NAMES = re.compile(
    r"^.*/(?:body|cond)/_\d+/|\w*PartitionedCall\w*/|ArithmeticOptimizer/[A-Za-z0-9]+_"
)


def examine(request: Request) -> dict[str, Any]:
    with start_runner({}) as runner, display.progress() as progress:
        progress.add_task("Running the model", total=None)
        runner.call("require_active")
        load = runner.call("load", request)
        runner.call("feed", runner.call("lifelike_inputs"))
        times = runner.call("profile", _TIMED_CALLS)
    return {
        "model": str(request.model),
        "inputs": load["inputs"],
        "taken": [step for graph in load["graphs"] for step in graph["taken"]],
        "left": [node for graph in load["graphs"] for node in graph["left"]],
        "times": times,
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
        shown = sorted(rows, key=lambda row: -ms[row["node"], row["op"]])[:top]
        count = f"the {top} longest of {len(rows)}" if len(shown) < len(rows) else len(rows)
        return f"{title} ({count})", shown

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


def _name(row: dict[str, Any]) -> str:
    """Leave out what TensorFlow adds to a layer's name."""
    return _ADDED_TO_NAMES.sub("", row["node"])
