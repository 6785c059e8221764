"""What does the plugin gain on a model, and are the answers the same?"""

import contextlib
import importlib.util
import os
import statistics
from pathlib import Path
from typing import Any

from zentf._cli import display, sides, timing
from zentf._cli.request import Request
from zentf._failure import Failure, about

_CHART_FORMATS = (".png", ".svg", ".pdf")


def measure(request: Request, rounds: int, seconds: float, tolerance: float) -> dict[str, Any]:
    with display.progress() as progress, contextlib.ExitStack() as stack:
        task = progress.add_task("Loading", total=None)
        started = stack.enter_context(sides.start(request))
        engines, loads = started.engines, started.loads
        difference = started.compare_before_timing()
        progress.update(task, description="Timing")
        turns = timing.take_turns(engines, rounds, seconds / rounds / len(engines))
        results = list(progress.track(turns, total=rounds, task_id=task))
        if not started.may_keep_state:
            difference = started.compare()
        usages = {name: engine.call("usage") for name, engine in engines.items()}
    bursts = {name: [result[name] for result in results] for name in engines}
    return {
        "model": str(request.model),
        "inputs": started.inputs,
        **{
            name: _figures(bursts[name])
            | usages[name]
            | {k: v for k, v in load.items() if k.endswith("_s")}
            for name, load in loads.items()
        },
        **{
            key: timing.speedup(bursts[name], bursts["stock"])
            for name, key in sides.SPEEDUPS.items()
            if name in bursts
        },
        **sides.verdict(difference, tolerance),
    }


def _figures(bursts: timing.Bursts) -> dict[str, Any]:
    mean = statistics.fmean(time for burst in bursts for time in burst)
    return timing.latencies(bursts) | {"calls_per_s": 1 / mean}


def show(report: dict[str, Any]) -> None:
    display.say(f"Model: {report['model']}")
    display.say(f"Inputs: {display.shapes(report['inputs'])}")
    display.say("")
    lines = [
        *((f"Latency p{p}, ms", f"p{p}_ms", ".3f") for p in timing.PERCENTILES),
        ("Calls per second", "calls_per_s", ".1f"),
        *(
            [("Loading, s", "load_s", ".2f")]
            if "load_s" in report[sides.names_in(report)[0]]
            else []
        ),
        ("First call, s", "first_call_s", ".2f"),
        ("Peak memory, MB", "peak_memory_mb", ".0f"),
        ("Calls timed", "calls", "d"),
    ]
    display.table(
        ["", *(f">{name}" for name in sides.names_in(report))],
        [
            (label, *(format(report[n][key], form) for n in sides.names_in(report)))
            for label, key, form in lines
        ],
    )
    display.say("")
    if "stock" in report:
        display.say(f"Speed-up: {report['speedup']:.2f}x")
        if "compiled" in report:
            display.say(f"With zentf.compile, from NumPy arrays: {report['compiled_speedup']:.2f}x")
        if not report["zentf"]["kernel_calls"]:
            display.say("None of our kernels ran; `zentf explain` says why.")
    sides.show_verdict(report)


def check_chart(path: Path) -> None:
    """Fail before the measuring, and not after it."""
    if path.suffix.lower() not in _CHART_FORMATS:
        raise Failure(f"{path}: a chart's name must end in {', '.join(_CHART_FORMATS)}")
    if not path.parent.is_dir():
        raise Failure(f"{path}: no such folder")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise Failure(f"{path}: a file cannot be written there")
    if importlib.util.find_spec("matplotlib") is None:
        raise Failure(f"{path}: a chart needs matplotlib; run `pip install matplotlib`")


def draw(report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    names = sides.names_in(report)
    for place, name in enumerate(names):
        shift, colour = 0.28 * (place - (len(names) - 1) / 2), sides.COLOURS[name]
        heights = [report[name][f"p{p}_ms"] for p in timing.PERCENTILES]
        places = [index + shift for index in range(len(heights))]
        axes.bar_label(axes.bar(places, heights, 0.28, label=name, color=colour), fmt="%.3g")
    axes.set_xticks(range(len(timing.PERCENTILES)), [f"p{p}" for p in timing.PERCENTILES])
    axes.set_ylabel("Latency, ms")
    axes.set_title(display.plain(Path(report["model"]).name), parse_math=False)
    axes.margins(y=0.1)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    with about(path):
        figure.savefig(path, dpi=150)
