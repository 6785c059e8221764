"""Timing engines against each other, and comparing their answers."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from zentf._cli.process import Remote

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


def take_turns(
    engines: Mapping[str, Remote], rounds: int, seconds: float
) -> Iterator[dict[str, list[float]]]:
    """Yield each round's times. Turns are short and shuffled, so a drifting machine is fair."""
    order = random.Random(0)
    for _ in range(rounds):
        names = order.sample(list(engines), len(engines))
        yield {name: engines[name].call("burst", seconds) for name in names}


def speedup(engine: Bursts, baseline: Bursts) -> float:
    """Return the median, over the rounds, of the ratio of the times."""
    median = statistics.median
    return median(median(b) / median(a) for a, b in zip(engine, baseline, strict=True))


def largest_difference(outputs: Sequence[Any], expected: Sequence[Any]) -> float:
    """Return the largest error in any array, over that expected array's largest magnitude.

    It is infinite where shapes, strings, NaNs or infinities differ. Integers of 32 bits or more are
    taken for ids, whose error is not scaled: the next id is no nearer than any other.
    """
    import numpy as np  # NumPy comes with TensorFlow, whose absence gets a message of its own.

    if [np.shape(array) for array in outputs] != [np.shape(array) for array in expected]:
        return math.inf
    largest = 0.0
    for output, reference in zip(outputs, expected, strict=True):
        if np.asarray(reference).dtype.kind in "OSU":
            if not np.array_equal(output, reference):
                return math.inf
            continue
        a, b = (np.asarray(x, np.result_type(x, np.float64)) for x in (output, reference))
        finite = np.isfinite(a) & np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return math.inf
        error = np.abs(a[finite] - b[finite]).max(initial=0)
        ids = np.result_type(reference) in (np.int32, np.int64, np.uint32, np.uint64)
        scale = 1 if ids else np.abs(b[finite]).max(initial=0) or 1
        largest = max(largest, float(error / scale))
    return largest
