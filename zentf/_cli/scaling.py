"""How do latency and throughput change with the cores, and with the callers?"""

import re
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zentf import _library
from zentf._cli import display, sides, timing
from zentf._cli.request import Request
from zentf._failure import Failure, about

_MOST_CALLERS = 4096


def parse_counts(threads: str | None, callers: str | None) -> tuple[list[int], list[int]]:
    """By default: all the CPUs, and one caller."""
    cpus = len(_library.cpus())
    return (
        _parse("--threads", threads, cpus, "this process may use {} CPUs") or [cpus],
        _parse("--callers", callers, _MOST_CALLERS, "at most {} are allowed") or [1],
    )


def _parse(option: str, text: str | None, most: int, limit: str) -> list[int]:
    if text is None:
        return []
    parts = [part.strip() for part in text.split(",")]
    if not all(re.fullmatch(r"[1-9]\d{0,17}", part, re.ASCII) for part in parts):
        raise Failure(f"{option} {text}: expected positive whole numbers, as in {option} 1,2,4")
    counts = sorted(set(map(int, parts)))
    if counts[-1] > most:
        raise Failure(f"{option} {text}: {limit.format(most)}")
    return counts


def measure(
    request: Request,
    counts: tuple[Sequence[int], Sequence[int]],
    rounds: int,
    seconds: float,
    tolerance: float,
) -> dict[str, Any]:
    """`counts` are of the threads and of the callers. Each pair gets `seconds`."""
    points, difference = [], 0.0
    with display.progress() as progress:
        task = progress.add_task("Timing", total=len(counts[0]) * len(counts[1]))
        for threads in counts[0]:
            with sides.start(request, _library.cpus()[:threads]) as started:
                engines = started.engines
                difference = max(difference, started.compare_before_timing())
                expected = next(iter(engines.values())).call("outputs")
                for callers in counts[1]:
                    turn = (seconds / rounds / len(engines), callers, expected)
                    turns = list(timing.take_turns(engines, rounds, *turn, method="crowd"))
                    crowds = {name: [each[name] for each in turns] for name in engines}
                    if not started.may_keep_state:
                        ours = [
                            crowd for name in crowds if name != "stock" for crowd in crowds[name]
                        ]
                        difference = max(difference, *(crowd.difference for crowd in ours))
                    points.append({"threads": threads, "callers": callers} | _figures(crowds))
                    progress.advance(task)
    return {
        "model": str(request.model),
        "inputs": started.inputs,
        "cpu": _library.text("cpu_name"),
        "scaling": points,
        **sides.verdict(difference, tolerance),
    }


def _figures(crowds: dict[str, list[timing.Crowd]]) -> dict[str, Any]:
    figures: dict[str, Any] = {
        name: timing.latencies([crowd.times for crowd in turns])
        | {"calls_per_s": statistics.median(crowd.calls_per_s for crowd in turns)}
        for name, turns in crowds.items()
    }
    for name in (name for name in sides.SPEEDUPS if name in crowds):
        pairs = zip(crowds[name], crowds["stock"], strict=True)
        figures[sides.SPEEDUPS[name]] = statistics.median(
            a.calls_per_s / b.calls_per_s for a, b in pairs
        )
    return figures


def show(report: dict[str, Any]) -> None:
    display.say(f"Model: {report['model']}")
    display.say(f"Inputs: {display.shapes(report['inputs'])}")
    display.say(f"CPU: {report['cpu']}")
    display.say("")
    rows = []
    for point in report["scaling"]:
        for place, name in enumerate(sides.names_in(point)):
            side = point[name]
            gain = f"{point[sides.SPEEDUPS[name]]:.2f}x" if name in sides.SPEEDUPS else ""
            where = ("", "") if place else (point["threads"], point["callers"])
            times = (f"{side['p50_ms']:.3f}", f"{side['p99_ms']:.3f}", f"{side['calls_per_s']:.1f}")
            rows.append((*where, name, *times, gain))
    header = [">Threads", ">Callers", "", ">p50, ms", ">p99, ms", ">Calls/s", ">Speed-up"]
    display.table(header, rows)
    display.say("")
    sides.show_verdict(report)


def draw(report: dict[str, Any], path: Path) -> None:
    """A column for each number of callers, unless only the callers vary."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator

    points = report["scaling"]
    one_size = len({point["threads"] for point in points}) == 1
    along, across = ("callers", "threads") if one_size else ("threads", "callers")
    columns = sorted({point[across] for point in points})
    figure = Figure(figsize=(2 + 3.5 * len(columns), 6), layout="constrained")
    grid = figure.subplots(2, len(columns), sharex=True, sharey="row", squeeze=False)
    for value, (rates, times) in zip(columns, grid.T, strict=True):
        own = [point for point in points if point[across] == value]
        x = [point[along] for point in own]
        for name in sides.names_in(own[0]):
            colour = sides.COLOURS[name]
            rates.plot(x, [p[name]["calls_per_s"] for p in own], "o-", color=colour, label=name)
            times.plot(x, [p[name]["p50_ms"] for p in own], "o-", color=colour)
            times.plot(x, [p[name]["p99_ms"] for p in own], "x:", color=colour)
        rates.set_title(f"{across.capitalize()}: {value}")
        times.set(xlabel=along.capitalize(), yscale="log")
        times.set_xscale("log", base=2)
        times.set_xticks(x, list(map(str, x)))
        times.xaxis.set_minor_locator(NullLocator())
    grid[0, 0].set(ylabel="Calls per second", ylim=(0, None))
    grid[1, 0].set_ylabel("Latency, ms: p50, and p99 dotted")
    title = display.plain(f"{Path(report['model']).name} on {report['cpu']}")
    figure.suptitle(textwrap.fill(title, 20 + 30 * len(columns)), parse_math=False)
    figure.legend(
        handles=list(grid[0, 0].lines), loc="outside lower center", ncols=3, frameon=False
    )
    with about(path):
        figure.savefig(path, dpi=150)
