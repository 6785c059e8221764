"""Which precision is fastest on a user's own data, among those that are accurate enough?"""

import dataclasses
import math
import pickle
import tempfile
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple

from rich.progress import Progress

from zentf._cli import display, recommendation, timing
from zentf._cli.metric import Metric
from zentf._cli.precision import FULL, Precision
from zentf._cli.process import Remote, start_onnx_runner, start_tune_runner
from zentf._cli.recommendation import Row
from zentf._cli.request import Request
from zentf._failure import Failure, about


class Options(NamedTuple):
    batch: int | None
    metric: Metric
    tolerance: float
    outputs: Sequence[str]
    rounds: int
    seconds: float


class Candidate(NamedTuple):
    precision: Precision
    calibrated: bool = False


CANDIDATES = [
    *(Candidate(Precision(weights)) for weights in ("float16", "bf16", "int8", "int4")),
    *(Candidate(Precision(activations=activations)) for activations in ("bf16", "int16")),
    *(Candidate(Precision(weights, "int8")) for weights in ("int8", "int4")),
    Candidate(Precision("int8", "int8"), calibrated=True),
]


def measure(request: Request, options: Options) -> dict[str, Any]:
    """Each candidate takes turns with float32, so only two copies of the model exist at a time."""
    if request.is_exported:
        raise Failure(f"{request.model}: tune the original model, and export it with what is best")
    options.metric.check(options.tolerance)
    candidates = [each for each in CANDIDATES if request.calibration or not each.calibrated]
    with display.progress() as progress, tempfile.TemporaryFile() as store:
        task = progress.add_task("Stock", total=len(candidates) + 2)
        reference = _Reference(request, options, store, progress)
        progress.update(task, description=FULL.as_variables(), advance=1)
        with _start(request, FULL.env()) as baseline:
            baseline.call("require_active")
            no_gain = {"speedup": 1.0, "noise": None, "within_noise": False}
            rows = [reference.judged(baseline, Candidate(FULL)) | no_gain]
            baseline_bursts = []
            for candidate in candidates:
                name = candidate.precision.as_variables() + ", calibrated" * candidate.calibrated
                progress.update(task, description=name, advance=1)
                with _start(request, candidate.precision.env()) as runner:
                    row = reference.judged(runner, candidate)
                    ours, theirs = _timed(runner, baseline, options)
                rows.append(row | recommendation.gain(timing.speedups(ours, theirs)))
                baseline_bursts += theirs
    baseline_ms = timing.latencies(baseline_bursts)["p50_ms"]
    for row in rows:
        row["ms"] = baseline_ms / row["speedup"]
    best = recommendation.best(rows)
    return {
        "model": str(request.model),
        **reference.data,
        "batch": options.batch,
        "outputs": reference.judge.names,
        "calibration": request.calibration and str(request.calibration),
        "metric": options.metric.value,
        "tolerance": options.tolerance,
        "rounds": options.rounds,
        "precisions": rows,
        "best": best and best["precision"],
        "best_is_calibrated": bool(best and best["calibrated"]),
    }


def _start(request: Request, env: dict[str, str]) -> Remote:
    return start_onnx_runner(env) if request.is_onnx else start_tune_runner(env)


def _timed(runner: Remote, baseline: Remote, options: Options) -> list[timing.Bursts]:
    pair = {"ours": runner, "baseline": baseline}
    seconds = options.seconds / options.rounds / len(pair)
    turns = list(timing.take_turns(pair, options.rounds, seconds))
    return [[turn[name] for turn in turns] for name in pair]


class _Reference:
    """Stock's answers to the whole file. They wait on disk, since they may not fit in memory."""

    def __init__(
        self, request: Request, options: Options, store: IO[bytes], progress: Progress
    ) -> None:
        self._request, self._options = request, options
        self._store, self._progress = store, progress
        self._task = progress.add_task("Batches", total=None)
        with _start(request, {"TF_ENABLE_ZENDNN_OPTS": "0"}) as stock:
            self.data: dict[str, Any] = stock.call("start", request, options.batch)
            from zentf._cli.accuracy import Judge  # It needs NumPy, which is now known to exist.

            for index in self._batches():
                expected = stock.call("next_answers")
                with about(request.model):
                    if index == 0:
                        self.judge = Judge(options.metric, options.outputs, expected)
                    self.judge.check(expected)
                with about(f"stock's outputs cannot be kept in {tempfile.gettempdir()}"):
                    pickle.dump(expected, store)
                    store.flush()
            if request.calibration:
                stock.call("try_calibration")

    def judged(self, runner: Remote, candidate: Candidate) -> Row:
        """Load it, and compare its answers with stock's before any timing moves a model's state."""
        request, options = self._request, self._options
        if not candidate.calibrated:
            request = dataclasses.replace(request, calibration=None)
        self._progress.reset(self._task)
        runner.call("start", request, options.batch, candidate.precision)
        tally = self.judge.new_tally()
        self._store.seek(0)
        for _ in self._batches():
            tally.add(runner.call("next_answers"), pickle.load(self._store))
        return {
            "precision": candidate.precision._asdict(),
            "calibrated": candidate.calibrated,
            "difference": _finite(tally.difference),
            "loss": _finite(tally.loss),
            "score": _finite(options.metric.score(tally.loss)),
            "within": tally.loss <= options.tolerance,
            "peak_memory_mb": runner.call("usage")["peak_memory_mb"],
        }

    def _batches(self) -> Iterable[int]:
        return self._progress.track(range(self.data["calls"]), task_id=self._task)


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
