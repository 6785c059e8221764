"""How much rounding a tensor changes the model's answers, and which tensors to spare."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

# Harm is the mean square change of the outputs, over their variance. The tensors' harms add up,
# since their errors are independent. This much changes a classifier's answer on about 2% of photos.
_HARMLESS_TOTAL = 0.07**2
# Where all do about equal harm, to spare a few would cost speed and gain little.
_LEAST_HARM_OVER_MEAN = 2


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
    """Return the tensors that stay in floats."""
    kept = sorted(harms, key=harms.__getitem__)
    while kept:
        total = sum(harms[each] for each in kept)
        others = (total - harms[kept[-1]]) / max(len(kept) - 1, 1)
        if total <= _HARMLESS_TOTAL or harms[kept[-1]] < _LEAST_HARM_OVER_MEAN * others:
            break
        kept.pop()
    return set(harms) - set(kept)
