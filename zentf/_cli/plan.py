"""How a call would be shared among the cores of a machine, which need not be this one."""

import math
import re
from typing import Any

from zentf import _library
from zentf._cli import display
from zentf._failure import Failure

Topology = tuple[int, ...]  # Sockets, the clusters in each, and the cores in each of those.


def parse_topology(text: str) -> Topology:
    if not re.fullmatch(r"[1-9]\d{0,5}(x[1-9]\d{0,5}){1,2}", text, re.ASCII):
        raise Failure(
            f"--topology {text}: expected CLUSTERSxCORES, as in 12x8, "
            "or SOCKETSxCLUSTERSxCORES, as in 2x12x16"
        )
    topology = (1, *map(int, text.split("x")))[-3:]
    if math.prod(topology) > _library.MOST_THREADS:
        raise Failure(f"--topology {text}: the plugin uses at most {_library.MOST_THREADS} cores")
    return topology


def summarise(forecast: dict[str, Any]) -> dict[str, Any]:
    """Turn the planners' cycles into times, for cores as fast as this machine's."""
    cores, steps = sum(forecast["clusters"]), forecast["steps"]

    def figures(cycles: int, busy_cycles: int) -> dict[str, Any]:
        return {
            "estimated_cycles": cycles,
            "estimated_ms": 1e3 * cycles / forecast["cycles_per_second"],
            "estimated_busy": busy_cycles / (cores * cycles) if cycles else 0,
        }

    kept = ("node", "op", "shards", "threads", "tasks")
    return {
        "clusters": forecast["clusters"],
        **figures(*(sum(step[key] for step in steps) for key in ("cycles", "busy_cycles"))),
        "steps": [
            {key: step[key] for key in kept} | figures(step["cycles"], step["busy_cycles"])
            for step in steps
        ],
    }


def show(plan: dict[str, Any], top: int | None) -> None:
    if not plan["steps"]:
        return
    clusters = plan["clusters"]
    shape = f"{len(clusters)}x{clusters[0]}" if len(set(clusters)) == 1 else str(sum(clusters))
    title, steps = display.longest(
        f"Plan for {shape} cores, estimated", plan["steps"], lambda step: step["estimated_ms"], top
    )
    rows = [
        (
            display.layer_name(step["node"]),
            *(step[key] for key in ("op", "shards", "threads", "tasks")),
            f"{step['estimated_ms']:.3f}",
            f"{step['estimated_busy']:.0%}",
        )
        for step in steps
    ]
    display.table(["Node", "Op", ">Shards", ">Threads", ">Tasks", ">ms", ">Busy"], rows, title)
    display.say("")
    display.say(
        f"Estimated, not measured: our steps take {plan['estimated_ms']:.3f} ms, "
        f"and keep {plan['estimated_busy']:.0%} of the cores busy."
    )
