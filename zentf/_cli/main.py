"""The commands and their options."""

import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from zentf import _precision
from zentf._cli import (
    bench,
    display,
    doctor,
    explain,
    export,
    launch,
    plan,
    scaling,
    tune,
    tune_report,
)
from zentf._cli.metric import Metric
from zentf._cli.request import Request, parse_shape
from zentf._failure import Failure, Refused

app = typer.Typer(
    help="See whether the zentf plugin is on, what it does to a model, and what it gains.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        readable=False,
        help="A SavedModel or Keras folder, a .keras, .h5, .onnx or frozen .pb file, or an export.",
    ),
]
Signature = Annotated[str | None, typer.Option(metavar="NAME", help="A SavedModel's signature.")]
Inputs = Annotated[
    Path | None,
    typer.Option(metavar="FILE.npz", readable=False, help="An array for each input, by name."),
]
Calibration = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.npz", readable=False, help="Examples that fix the ranges of int8 activations."
    ),
]
Batch = Annotated[int | None, typer.Option(min=1, help="The open first dimension. [default: 1]")]
Shapes = Annotated[
    list[str] | None, typer.Option(metavar="NAME=1,128", help="An input's shape. May be repeated.")
]


def _finite(tolerance: float) -> float:
    if not math.isfinite(tolerance):
        raise Failure(f"--tolerance {tolerance}: expected a finite number")
    return tolerance


Tolerance = Annotated[
    float,
    typer.Option(
        min=0, callback=_finite, help="Largest difference allowed, over the largest value."
    ),
]
Rounds = Annotated[int, typer.Option(min=1, help="Turns that each side takes.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def _print(report: dict[str, Any], as_json: bool, show: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        show(report)


@app.command("doctor")
def run_doctor(as_json: Json = False) -> None:
    """Say whether the plugin is active and, if not, how to mend that."""
    report = doctor.examine()
    _print(report, as_json, doctor.show)
    raise typer.Exit(1 if report["reason"] else 0)


@app.command("explain")
def run_explain(
    model: Model,
    signature: Signature = None,
    inputs: Inputs = None,
    batch: Batch = None,
    shape: Shapes = None,
    top: Annotated[int, typer.Option(min=0, help="Rows in each table; 0 for all.")] = 20,
    topology: Annotated[
        str | None,
        typer.Option(metavar="12x8", help="Plan for so many clusters of so many cores."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show which layers the plugin takes, which it leaves and why, and the time of each."""
    request = Request(model, signature, inputs, batch, dict(map(parse_shape, shape or ())))
    machine = plan.parse_topology(topology) if topology is not None else None
    _print(
        explain.examine(request, machine), as_json, lambda report: explain.show(report, top or None)
    )


@app.command("bench")
def run_bench(
    model: Model,
    signature: Signature = None,
    inputs: Inputs = None,
    batch: Batch = None,
    shape: Shapes = None,
    seconds: Annotated[float, typer.Option(min=0, max=86400, help="Time for all turns.")] = 6,
    rounds: Rounds = 10,
    tolerance: Tolerance = 1e-3,
    threads: Annotated[
        str | None, typer.Option(metavar="1,2,4", help="Measure on each such number of CPUs.")
    ] = None,
    callers: Annotated[
        str | None, typer.Option(metavar="1,8", help="Measure with each such number of callers.")
    ] = None,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Draw a chart.")] = None,
    as_json: Json = False,
) -> None:
    """Time the model with and without zentf. Exits with 1 if the answers disagree."""
    request = Request(model, signature, inputs, batch, dict(map(parse_shape, shape or ())))
    if chart:
        bench.check_chart(chart)
    if threads is None and callers is None:
        report, show, draw = (
            bench.measure(request, rounds, seconds, tolerance),
            bench.show,
            bench.draw,
        )
    else:
        counts = scaling.parse_counts(threads, callers)
        report = scaling.measure(request, counts, rounds, seconds, tolerance)
        show, draw = scaling.show, scaling.draw
    _print(report, as_json, show)
    if chart:
        draw(report, chart)
    raise typer.Exit(0 if report["agree"] else 1)


@app.command("tune")
def run_tune(
    model: Model,
    inputs: Annotated[
        Path,
        typer.Option(
            metavar="FILE.npz",
            readable=False,
            help="The validation set: an array for each input, by name.",
        ),
    ],
    batch: Annotated[
        int | None,
        typer.Option(min=1, help="The serving batch size. [default: the file is one call]"),
    ] = None,
    metric: Annotated[
        Metric, typer.Option(help="Largest error, top-1 agreement or lowest cosine.")
    ] = Metric.ERROR,
    tolerance: Annotated[
        float,
        typer.Option(
            min=0,
            callback=_finite,
            help="The loss allowed: the error, the share of top-1 answers that change, or 1 minus "
            "the cosine.",
        ),
    ] = 1e-2,
    output: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An output to judge. May be repeated. [default: all]"),
    ] = None,
    calibration: Calibration = None,
    signature: Signature = None,
    seconds: Annotated[float, typer.Option(min=0, max=86400, help="Time for each precision.")] = 2,
    rounds: Rounds = 12,
    as_json: Json = False,
) -> None:
    """Find the fastest precision within the tolerance. Exits with 1 if there is none."""
    request = Request(model, signature, inputs, calibration=calibration)
    options = tune.Options(batch, metric, tolerance, output or (), rounds, seconds)
    report = tune.measure(request, options)
    _print(report, as_json, tune_report.show)
    raise typer.Exit(0 if report["best"] else 1)


@app.command("export")
def run_export(
    model: Model,
    path: Annotated[
        Path, typer.Argument(metavar="PATH", readable=False, help="The file to write.")
    ],
    signature: Signature = None,
    inputs: Inputs = None,
    batch: Batch = None,
    shape: Shapes = None,
    weights: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="As in zentf.compile.")
    ] = None,
    activations: Annotated[str | None, typer.Option(metavar="FORMAT", help="Likewise.")] = None,
    calibration: Calibration = None,
    as_json: Json = False,
) -> None:
    """Write a model that zentf.load, C and Java run without TensorFlow."""
    shapes = dict(map(parse_shape, shape or ()))
    request = Request(model, signature, inputs, batch, shapes, calibration)
    try:
        precision = _precision.checked(weights=weights, activations=activations)
    except ValueError as error:
        raise Failure(f"--{error}") from None
    _print(export.write(request, path, precision), as_json, export.show)


@app.command("run", context_settings={"allow_interspersed_args": False})
def run_script(
    script: Annotated[str, typer.Argument(metavar="SCRIPT")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...")] = None,
) -> None:
    """Run a Python script, unchanged, as if it began with zentf.patch_keras()."""
    launch.become_python(script, arguments or ())


def main() -> None:
    try:
        app(prog_name="zentf")
    except (Failure, OSError) as error:
        message = f"zentf: {error}"
        for line in message.split("\n") if isinstance(error, Refused) else [message]:
            display.say(line, display.err)
        sys.exit(2)
