"""Which precision is fastest on a user's own data, among those that are accurate enough?"""

import math
from typing import Any

from zentf._cli import display, timing
from zentf._cli.precision import FULL, Precision
from zentf._cli.process import Remote, start_runner
from zentf._cli.request import Request
from zentf._failure import Failure

_CANDIDATES = [
    *(Precision(weights) for weights in ("float16", "bf16", "int8", "int4")),
    Precision(activations="bf16"),
    *(Precision(weights, "int8") for weights in ("int8", "int4")),
]
# A smaller gain may be noise, and is not worth any accuracy.
_LEAST_GAIN = 1.03


def measure(request: Request, rounds: int, seconds: float, tolerance: float) -> dict[str, Any]:
    """Each candidate takes turns with float32, so only two copies of the model exist at a time."""
    if request.is_exported:
        raise Failure(f"{request.model}: tune the original model, and export it with what is best")
    with display.progress() as progress:
        task = progress.add_task("Loading", total=len(_CANDIDATES) + 1)
        with start_runner({"TF_ENABLE_ZENDNN_OPTS": "0"}) as stock:
            inputs = stock.call("load", request)["inputs"]
            expected = stock.call("outputs")
        with start_runner(FULL.env()) as baseline:
            baseline.call("require_active")
            rows = [_loaded(baseline, FULL, request, expected) | {"speedup": 1.0}]
            progress.advance(task)
            baseline_bursts = []
            for candidate in _CANDIDATES:
                progress.update(task, description=candidate.as_variables())
                with start_runner(candidate.env()) as runner:
                    row = _loaded(runner, candidate, request, expected)
                    pair = {"ours": runner, "baseline": baseline}
                    turns = list(timing.take_turns(pair, rounds, seconds / rounds / len(pair)))
                ours, theirs = ([turn[name] for turn in turns] for name in pair)
                rows.append(row | {"speedup": timing.speedup(ours, theirs)})
                baseline_bursts += theirs
                progress.advance(task)
    baseline_ms = timing.latencies(baseline_bursts)["p50_ms"]
    for row in rows:
        row["ms"] = baseline_ms / row["speedup"]
        row["within"] = row["difference"] is not None and row["difference"] <= tolerance
    return {
        "model": str(request.model),
        "inputs": inputs,
        "tolerance": tolerance,
        "precisions": rows,
        "best": best(rows),
    }


def _loaded(
    runner: Remote, precision: Precision, request: Request, expected: list[Any]
) -> dict[str, Any]:
    """Compare its second call with stock's second, before any timing moves a model's state."""
    runner.call("load", request, True)
    difference = timing.largest_difference(runner.call("outputs"), expected)
    return {
        "precision": precision._asdict(),
        "difference": difference if math.isfinite(difference) else None,
        "peak_memory_mb": runner.call("usage")["peak_memory_mb"],
    }


def best(rows: list[dict[str, Any]]) -> dict[str, str] | None:
    """Return the most accurate of the precisions that are about as fast as the fastest allowed."""
    allowed = [row for row in rows if row["within"]]
    if not allowed:
        return None
    fastest = max(row["speedup"] for row in allowed)
    close = [row for row in allowed if row["speedup"] * _LEAST_GAIN >= fastest]
    return dict(min(close, key=lambda row: row["difference"])["precision"])


def show(report: dict[str, Any]) -> None:
    display.say(f"Model: {report['model']}")
    display.say(f"Inputs: {display.shapes(report['inputs'])}")
    display.say("")
    display.table(
        ["Weights", "Activations", ">ms", ">Speed-up", ">Peak MB", ">Error", "Within"],
        [
            (
                *row["precision"].values(),
                f"{row['ms']:.3f}",
                f"{row['speedup']:.2f}x",
                f"{row['peak_memory_mb']:.0f}",
                "differs" if row["difference"] is None else f"{row['difference']:.1e}",
                "yes" if row["within"] else "no",
            )
            for row in report["precisions"]
        ],
    )
    display.say("")
    display.say("Error is the largest difference from stock's output, over its largest value.")
    if report["best"] is None:
        display.say(f"No setting is within {report['tolerance']:g}, not even float32.")
        return
    chosen = Precision(**report["best"])
    display.say(f"The fastest setting within {report['tolerance']:g}:")
    display.say(f"  export {chosen.as_variables()}")
    display.say(f"  {chosen.as_call()}")
