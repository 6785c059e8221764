"""Timing engines against each other, and comparing their answers."""

import math
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from zentf._cli.process import Remote

PERCENTILES = (50, 90, 99)

Bursts = list[list[float]]  # For each round, the seconds of each call.


def memory_mb(field: str = "VmHWM") -> float:
    """Return this process's peak resident memory or, for "VmRSS", its present one."""
    status = Path("/proc/self/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def burst(call: Callable[[], object], seconds: float) -> list[float]:
    """Time calls for about `seconds`, after one that refills the caches."""
    call()
    deadline = time.perf_counter() + seconds
    times = [seconds_of(call)]
    while time.perf_counter() < deadline:
        times.append(seconds_of(call))
    return times


class Crowd(NamedTuple):
    times: list[float]
    calls_per_s: float
    difference: float  # The largest, over each caller's last answer.


def crowd(call: Callable[[], Any], seconds: float, callers: int, expected: Sequence[Any]) -> Crowd:
    """As `burst`, from many threads at once. Each calls again as soon as it has its answer."""
    call()
    starts: list[float] = []
    ready = threading.Barrier(callers, lambda: starts.append(time.perf_counter()))

    def keep_calling() -> tuple[list[float], float, Any]:
        ready.wait()
        times: list[float] = []
        end = time.perf_counter()
        while not times or end < starts[0] + seconds:
            start, answer, end = end, call(), time.perf_counter()
            times.append(end - start)
        return times, end, answer

    with ThreadPoolExecutor(callers) as pool:
        try:
            futures = [pool.submit(keep_calling) for _ in range(callers)]
        except RuntimeError:  # No more threads are to be had.
            ready.abort()
            raise
    each_times, ends, answers = zip(*(future.result() for future in futures), strict=True)
    times = [each for some in each_times for each in some]
    difference = max(largest_difference(answer, expected) for answer in answers)
    return Crowd(times, len(times) / (max(ends) - starts[0]), difference)


def take_turns(
    engines: Mapping[str, Remote], rounds: int, *args: Any, method: str = "burst"
) -> Iterator[dict[str, Any]]:
    """Yield each round's results. Turns are short and shuffled, so a drifting machine is fair."""
    order = random.Random(0)
    for _ in range(rounds):
        names = order.sample(list(engines), len(engines))
        yield {name: engines[name].call(method, *args) for name in names}


def latencies(bursts: Bursts) -> dict[str, Any]:
    times = sorted(time for burst in bursts for time in burst)
    return {
        "calls": len(times),
        **{f"p{p}_ms": 1e3 * times[math.ceil(len(times) * p / 100) - 1] for p in PERCENTILES},
    }


def speedups(engine: Bursts, baseline: Bursts) -> list[float]:
    """Return each round's ratio of the times."""
    median = statistics.median
    return [median(b) / median(a) for a, b in zip(engine, baseline, strict=True)]


def speedup(engine: Bursts, baseline: Bursts) -> float:
    return statistics.median(speedups(engine, baseline))


def largest_difference(outputs: Sequence[Any], expected: Sequence[Any]) -> float:
    """Return the largest error in any array, over that expected array's largest magnitude.

    It is infinite where shapes, strings, NaNs or infinities differ. Integers of 32 bits or more are
    taken for ids, whose error is not scaled: the next id is no nearer than any other.
    """
    if len(outputs) != len(expected):
        return math.inf
    errors = map(error_and_scale, outputs, expected)
    return max((error / (scale or 1) for error, scale in errors), default=0.0)


def error_and_scale(output: Any, expected: Any) -> tuple[float, float]:
    """Return the two sides of one array's quotient in `largest_difference`."""
    import numpy as np  # NumPy comes with TensorFlow, whose absence gets a message of its own.

    if np.shape(output) != np.shape(expected):
        return math.inf, 1
    if np.asarray(expected).dtype.kind in "OSU":
        return 0 if np.array_equal(output, expected) else math.inf, 1
    a, b = (np.asarray(x, np.result_type(x, np.float64)) for x in (output, expected))
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf, 1
    error = float(np.abs(a[finite] - b[finite]).max(initial=0))
    ids = np.result_type(expected) in (np.int32, np.int64, np.uint32, np.uint64)
    return error, 1 if ids else float(np.abs(b[finite]).max(initial=0))
