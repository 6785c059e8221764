"""The ways of calling a model that `bench` compares, each in a process of its own.

An exported model has only one, since its file holds nothing that stock TensorFlow could run. For an
ONNX file, stock is ONNX Runtime alone.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from zentf._cli import display, precision, timing
from zentf._cli.process import Remote, start_loaded_runner, start_onnx_runner, start_runner
from zentf._cli.request import Request
from zentf._failure import Failure

COLOURS = {"stock": "#9aa0a6", "zentf": "#f4a261", "compiled": "#d9480f", "loaded": "#d9480f"}

SPEEDUPS = {"zentf": "speedup", "compiled": "compiled_speedup"}  # Their keys in a report.

# The first call of zentf.compile takes another way than later ones, and state takes calls to show.
_COMPARED_CALLS = 3


@dataclass(frozen=True)
class Sides:
    engines: dict[str, Remote]
    loads: dict[str, Any]  # What each said of loading.
    # The answers of such a model depend on the calls before, of which a faster side makes more.
    may_keep_state: bool

    @property
    def inputs(self) -> dict[str, list[int]]:
        return dict(next(iter(self.loads.values()))["inputs"])

    def compare(self) -> float:
        """Call each side once, and return our largest difference from stock."""
        expected, *ours = (engine.call("outputs") for engine in self.engines.values())
        return (
            max(timing.largest_difference(outputs, expected) for outputs in ours) if ours else 0.0
        )

    def compare_before_timing(self) -> float:
        """Compare a model with state, call by call. Any other is compared once it is warm."""
        calls = _COMPARED_CALLS if self.may_keep_state else 0
        return max((self.compare() for _ in range(calls)), default=0.0)


@contextlib.contextmanager
def start(request: Request, cpus: Sequence[int] = ()) -> Iterator[Sides]:
    """Yield them, fed the same inputs and in the same state. `cpus` confines them."""
    if request.is_exported:
        with start_loaded_runner(cpus) as loaded:
            load = loaded.call("load", request)
            refuse_empty(load["inputs"])
            loaded.call("feed", loaded.call("lifelike_inputs"))
            yield Sides({"loaded": loaded}, {"loaded": load}, loaded.call("may_keep_state"))
        return
    if request.is_onnx:
        with start_onnx_runner({}, cpus) as stock, start_onnx_runner({}, cpus) as ours:
            ours.call("require_active")
            pair = {"stock": stock, "zentf": ours}
            loads = {name: side.call("load", request, side is ours) for name, side in pair.items()}
            refuse_empty(loads["stock"]["inputs"])
            arrays = stock.call("lifelike_inputs")
            for side in pair.values():
                side.call("feed", arrays)
            yield Sides(pair, loads, may_keep_state=False)
        return
    env = {"TF_NUM_INTRAOP_THREADS": str(len(cpus))} if cpus else {}
    stock_env = env | {"TF_ENABLE_ZENDNN_OPTS": "0"}
    with (
        start_runner(stock_env, cpus) as stock,
        start_runner(env, cpus) as plugin,
        start_runner(env, cpus) as compiled,
    ):
        sides = {"stock": stock, "zentf": plugin, "compiled": compiled}
        plugin.call("require_active")
        loads = {name: side.call("load", request, side is compiled) for name, side in sides.items()}
        refuse_empty(loads["stock"]["inputs"])
        may_keep_state = stock.call("may_keep_state")
        if may_keep_state and not request.inputs:
            # Making up ids takes trial calls, which would put stock's state ahead of the others'.
            with start_runner(stock_env, cpus) as spare:
                spare.call("load", request)
                arrays = spare.call("lifelike_inputs")
        else:
            arrays = stock.call("lifelike_inputs")
        for side in sides.values():
            side.call("feed", arrays)
        yield Sides(sides, loads, may_keep_state)


def names_in(figures: dict[str, Any]) -> list[str]:
    return [name for name in COLOURS if name in figures]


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
    if "loaded" in report.get("scaling", [report])[0]:
        display.say("An exported model is timed alone. Bench its original to compare with stock.")
        if report["agree"]:
            return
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
