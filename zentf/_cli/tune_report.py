"""What `zentf tune` prints."""

import shlex
from pathlib import Path
from typing import Any

from zentf._cli import display
from zentf._cli.metric import Metric
from zentf._cli.precision import FULL, Precision
from zentf._cli.recommendation import LEAST_ROUNDS, Row
from zentf._saved.faults import is_onnx


def show(report: dict[str, Any]) -> None:
    metric = Metric(report["metric"])
    calls = "one call" if report["calls"] == 1 else f"{report['calls']} batches"
    examples = f"{report['examples']} examples in " if report["batch"] else ""
    display.say(f"Model: {report['model']}")
    display.say(f"Inputs: {display.shapes(report['inputs'])}")
    display.say(f"Judged: {', '.join(report['outputs'])}, over {examples}{calls}")
    display.say("")
    figures = ("ms", "Speed-up", "Noise", "Peak MB", metric.heading)
    display.table(
        ["Weights", "Activations", *(f">{name}" for name in figures), "Within"],
        [_cells(row, metric) for row in report["precisions"]],
    )
    display.say("")
    display.say(f"{metric.heading} is {metric.meaning}.")
    display.say(f"Within {report['tolerance']:g} means {metric.demand(report['tolerance'])}.")
    if report["rounds"] < LEAST_ROUNDS:
        display.say(
            f"The noise is unknown, so no gain counts. Give --rounds {LEAST_ROUNDS} or more."
        )
    elif any(row["within_noise"] for row in report["precisions"]):
        display.say("A speed-up in brackets is within its noise, and does not count.")
    _advise(report)


def _cells(row: Row, metric: Metric) -> list[str]:
    speedup = f"{row['speedup']:.2f}x"
    return [
        row["precision"]["weights"],
        row["precision"]["activations"] + " calibrated" * row["calibrated"],
        f"{row['ms']:.3f}",
        f"({speedup})" if row["within_noise"] else speedup,
        "" if row["noise"] is None else f"{row['noise']:.2f}",
        f"{row['peak_memory_mb']:.0f}",
        "differs" if row["score"] is None else metric.as_text(row["score"]),
        "yes" if row["within"] else "no",
    ]


def _advise(report: dict[str, Any]) -> None:
    within = f"within {report['tolerance']:g}"
    if report["best"] is None:
        if any(row["within"] for row in report["precisions"]):
            display.say(f"Not even float32 is {within}, and the settings that are gain nothing.")
        else:
            display.say(f"No setting is {within}, not even float32.")
        return
    chosen = Precision(**report["best"])
    if chosen == FULL:
        display.say(f"Keep float32. No setting {within} gains more than its noise:")
    else:
        display.say(f"The fastest setting {within}:")
    if not report["best_is_calibrated"]:
        display.say(f"  export {chosen.as_variables()}")
        call = "onnx_session" if is_onnx(Path(report["model"])) else "compile"
        display.say(f"  zentf.{call}(model, {chosen.as_arguments()})")
        return
    file = report["calibration"]
    display.say(f"  zentf.compile(model, {chosen.as_arguments()}, calibration=calls)")
    display.say(
        f"  zentf export MODEL PATH --weights {chosen.weights} --activations {chosen.activations} "
        f"--calibration {shlex.quote(file)}"
    )
    display.say(f"`calls` is a list of the batches of {file}. No environment variable calibrates.")
