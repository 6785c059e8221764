"""Which gains are real, and which setting to recommend."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

# Two processes that run the same code differ by about so much, and steadily, so no round shows it.
_LEAST_NOISE = 0.03
_RISK = 0.025  # Of taking the rounds of a setting that gains nothing for a gain.
LEAST_ROUNDS = math.ceil(-math.log2(_RISK))

Row = dict[str, Any]


def gain(speedups: Sequence[float]) -> Row:
    """Sum up the rounds' speed-ups. The noise is None if they are too few to know it.

    The noise reaches from their median to the end of its confidence interval that is on the side
    of 1. That is the sign test's interval, which a few disturbed rounds do not widen.
    """
    median = float(statistics.median(speedups))
    rank = _rank_of_bound(len(speedups))
    if not rank:
        return {"speedup": median, "noise": None, "within_noise": True}
    bound = sorted(speedups, reverse=median < 1)[rank - 1]
    noise = max(abs(median - bound), _LEAST_NOISE * median)
    return {"speedup": median, "noise": noise, "within_noise": abs(median - 1) <= noise}


def _rank_of_bound(rounds: int) -> int:
    """Return the largest k for which the kth lowest round is rarely above the true median."""
    rank, ways = 0, 1
    while ways / 2**rounds <= _RISK:
        rank += 1
        ways += math.comb(rounds, rank)
    return rank


def best(rows: Sequence[Row]) -> Row | None:
    """Return the most accurate of the rows that are about as fast as the fastest allowed.

    The first row is float32's, which needs no gain.
    """
    full, *others = rows
    faster = [
        row for row in others if row["within"] and row["speedup"] > 1 and not row["within_noise"]
    ]
    if not faster:
        return full if full["within"] else None
    fastest = max(faster, key=lambda row: row["speedup"])
    close = [row for row in faster if row["speedup"] >= fastest["speedup"] - fastest["noise"]]
    return min(close, key=_inaccuracy)


def _inaccuracy(row: Row) -> tuple[float, float]:
    """Settings often tie in top-1 agreement."""
    return row["loss"], math.inf if row["difference"] is None else row["difference"]
