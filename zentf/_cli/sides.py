"""The three ways of calling a model that `bench` compares, each in a process of its own."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from zentf._cli import display, precision
from zentf._cli.process import Remote, start_runner
from zentf._cli.request import Request
from zentf._failure import Failure

COLOURS = {"stock": "#9aa0a6", "zentf": "#f4a261", "compiled": "#d9480f"}

Sides = dict[str, Remote]


@contextlib.contextmanager
def start(request: Request, cpus: Sequence[int] = ()) -> Iterator[tuple[Sides, dict[str, Any]]]:
    """Yield them, fed the same inputs, and what each said of loading. `cpus` confines them."""
    env = {"TF_NUM_INTRAOP_THREADS": str(len(cpus))} if cpus else {}
    with (
        start_runner(env | {"TF_ENABLE_ZENDNN_OPTS": "0"}, cpus) as stock,
        start_runner(env, cpus) as plugin,
        start_runner(env, cpus) as compiled,
    ):
        sides = {"stock": stock, "zentf": plugin, "compiled": compiled}
        plugin.call("require_active")
        loads = {name: side.call("load", request, side is compiled) for name, side in sides.items()}
        arrays = stock.call("lifelike_inputs")
        refuse_empty(loads["stock"]["inputs"])
        for side in sides.values():
            side.call("feed", arrays)
        yield sides, loads


def refuse_empty(shapes: dict[str, list[int]]) -> None:
    """One input may be empty, as the values of a sparse feature can be."""
    sizes = [math.prod(shape) for shape in shapes.values() if shape]
    if sizes and not any(sizes):
        raise Failure(f"the batch is empty, so there is nothing to time: {display.shapes(shapes)}")


def verdict(difference: float, tolerance: float) -> dict[str, Any]:
    return {
        "difference": difference if math.isfinite(difference) else None,
        "tolerance": tolerance,
        "agree": difference <= tolerance,
        "precision": precision.in_force()._asdict(),
    }


def show_verdict(report: dict[str, Any]) -> None:
    if report["difference"] is None:
        display.say("The outputs DISAGREE in their shapes, strings, NaNs or infinities.")
    else:
        display.say(
            f"The outputs {'agree' if report['agree'] else 'DISAGREE'}: the largest difference is "
            f"{report['difference']:.1e} of the largest value (limit {report['tolerance']:g})."
        )
    if (asked := precision.Precision(**report["precision"])) != precision.FULL:
        display.say(
            f"The plugin ran with {asked.weights} weights and {asked.activations} activations, as "
            "ZENTF_WEIGHTS, ZENTF_ACTIVATIONS or TF_ZENDNN_PLUGIN_BF16 asks. That changes answers."
        )
