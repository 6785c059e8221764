"""How much rounding a tensor changes the model's answers, and which tensors to spare."""

import itertools
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

# Each tensor's harm takes a call on each of so many examples. More hardly change which are worst.
_MOST_EXAMPLES = 8

# Harm is the mean square change of the outputs, over their variance. The tensors' harms add up,
# since their errors are independent. The first total changes a classifier's answer on about 1% of
# photos, and the second on about 10%.
_HARMLESS_TOTAL = 0.08**2
_MOST_TOTAL = 0.4**2

# Between those two, only a tensor that stands out is spared: from all the others together, or from
# its neighbours. Where many do about equal harm, to spare a few would cost speed and gain little.
_OUTSTANDING_SHARE = 1 / 3
_OUTSTANDING_FACTOR = 4
_NEIGHBOURS_EACH_WAY = 4
_LEAST_SHARE = 0.03  # To spare a tensor with less would change nothing.


def spread(calls: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    """Return calls from all over the list, whose batches have about enough examples."""
    shapes = (list(getattr(x, "shape", ())) for x in itertools.chain.from_iterable(calls))
    batch = max((shape[0] or 1 for shape in shapes if len(shape) > 2), default=1)
    count = min(len(calls), -(-_MOST_EXAMPLES // batch))
    return [calls[i * len(calls) // count] for i in range(count)]


def of_results(
    results: Sequence[Sequence[np.ndarray]], exact: Sequence[Sequence[np.ndarray]]
) -> float:
    """Both have the outputs of each example. Return the harm to the output that has the most."""
    by_output = zip(zip(*results, strict=True), zip(*exact, strict=True), strict=True)
    return max((_of_output(*pair) for pair in by_output), default=0.0)


def _of_output(results: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> float:
    if [x.shape for x in results] != [x.shape for x in exact]:
        return 1.0
    got, right = (np.concatenate([x.ravel() for x in each]) for each in (results, exact))
    if right.dtype.kind not in "fV":  # Labels or text. bfloat16 is of the kind V.
        return float(np.mean(got != right)) if right.size else 0.0
    is_finite = np.isfinite(right)
    got, right = got[is_finite].astype(np.float64), right[is_finite].astype(np.float64)
    if np.array_equal(got, right):
        return 0.0
    harm = np.mean((got - right) ** 2) / (right.var() or np.mean(right**2) or 1)
    return float(harm) if np.isfinite(harm) else 1.0


def worst(harms: Mapping[Hashable, float]) -> set[Hashable]:
    """Return the tensors that stay in floats. `harms` are in the order of the layers."""
    keys, values = list(harms), list(harms.values())
    spared, total = set(), sum(values)
    for index in sorted(range(len(keys)), key=values.__getitem__, reverse=True):
        before = values[max(index - _NEIGHBOURS_EACH_WAY, 0) : index]
        after = values[index + 1 :][:_NEIGHBOURS_EACH_WAY]
        usual = statistics.median(before + after or [0])
        stands_out = values[index] >= min(_OUTSTANDING_SHARE * total, _OUTSTANDING_FACTOR * usual)
        stands_out &= values[index] >= _LEAST_SHARE * total
        if total > (_HARMLESS_TOTAL if stands_out else _MOST_TOTAL):
            spared.add(keys[index])
            total -= values[index]
    return spared
