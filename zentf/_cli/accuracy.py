"""How far a model's answers are from stock's, summed up batch by batch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zentf._cli import timing
from zentf._cli.metric import Metric
from zentf._failure import Failure


class Answers(NamedTuple):
    """A model's outputs for one batch, by name."""

    outputs: Mapping[str, Any]
    rows: int
    examples: int  # As in batches.Batch.


class Judge:
    """Decides from stock's first batch how each output is read, and refuses what makes no sense."""

    def __init__(self, metric: Metric, wanted: Sequence[str], first: Answers) -> None:
        self.metric = metric
        self._all_names = list(first.outputs)
        self.names = list(dict.fromkeys(wanted)) or self._all_names
        if not self.names:
            raise Failure("the model has no outputs")
        for name in self.names:
            if name not in first.outputs:
                raise Failure(f"no output named '{name}'; --output may be: {self._choices()}")
        self._batched = {n for n in self.names if np.shape(first.outputs[n])[:1] == (first.rows,)}
        for name in self.names:
            if fault := self._fault(name, np.asarray(first.outputs[name])):
                raise self._refusal(name, fault)

    def check(self, expected: Answers) -> None:
        """A NaN has no rank and no direction, so agreeing with it would prove nothing."""
        for name in self.names if self.metric is not Metric.ERROR else ():
            array = np.asarray(expected.outputs[name])
            if _are_floats(array) and np.isnan(array.astype(np.float64)).any():
                raise self._refusal(name, "has NaNs on stock TensorFlow too")

    def new_tally(self) -> "Tally":
        return Tally(self)

    def by_example(self, name: str, answers: Answers) -> Any:
        """Return an output with a row for each example, or one row if it has no batch axis."""
        array = np.asarray(answers.outputs[name])
        if name in self._batched and array.shape[:1] == (answers.rows,):
            return array[: answers.examples]
        return array[np.newaxis]

    def _fault(self, name: str, array: Any) -> str | None:
        shape = array.shape[1:] if name in self._batched else array.shape
        if self.metric is not Metric.ERROR and array.dtype.kind == "c":
            return "has complex numbers"
        if self.metric is Metric.TOP1 and _are_floats(array) and shape[-1:] in ((), (1,)):
            return f"has the shape {list(array.shape)}, with no last axis of classes"
        if self.metric is Metric.COSINE and not _are_magnitudes(array):
            return "has labels or ids, and not vectors"
        if self.metric is Metric.COSINE and math.prod(shape) == 1:
            return f"has the shape {list(array.shape)}: single numbers, and not vectors"
        return None

    def _refusal(self, name: str, fault: str) -> Failure:
        others = f", or choose with --output from: {self._choices()}" * (len(self._all_names) > 1)
        return Failure(
            f"--metric {self.metric.value} cannot judge output '{name}', which {fault}; "
            f"use --metric error{others}"
        )

    def _choices(self) -> str:
        return ", ".join(self._all_names)


class Tally:
    """One setting's distance from stock. The worst output counts."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._outputs = {name: _OutputTally(judge.metric) for name in judge.names}

    def add(self, ours: Answers, expected: Answers) -> None:
        for name, tally in self._outputs.items():
            tally.add(self._judge.by_example(name, ours), self._judge.by_example(name, expected))

    @property
    def difference(self) -> float:
        """As timing.largest_difference would give for the whole file."""
        return max(tally.difference for tally in self._outputs.values())

    @property
    def loss(self) -> float:
        """It is infinite where shapes, NaNs or infinities differ."""
        return max(tally.loss for tally in self._outputs.values())


class _OutputTally:
    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._error = self._scale = self._cosine_loss = 0.0
        self._changed = self._answers = 0
        self._is_comparable = True

    def add(self, ours: Any, expected: Any) -> None:
        error, scale = timing.error_and_scale(ours, expected)
        self._error, self._scale = max(self._error, error), max(self._scale, scale)
        if ours.shape != expected.shape or (_are_floats(expected) and math.isinf(error)):
            self._is_comparable = False
        elif expected.size and self._metric is Metric.TOP1:
            changed = _changed_answers(ours, expected)
            self._changed += int(changed.sum())
            self._answers += changed.size
        elif expected.size and self._metric is Metric.COSINE:
            self._cosine_loss = max(self._cosine_loss, 1 - _lowest_cosine(ours, expected))

    @property
    def difference(self) -> float:
        return self._error / (self._scale or 1)

    @property
    def loss(self) -> float:
        if not self._is_comparable:
            return math.inf
        if self._metric is Metric.TOP1:
            return self._changed / (self._answers or 1)
        return self._cosine_loss if self._metric is Metric.COSINE else self.difference


def _are_floats(array: Any) -> bool:
    return array.dtype.kind in "fV"  # bfloat16 is of the kind V.


def _are_magnitudes(array: Any) -> bool:
    """Narrow integers may be quantised values, but wide ones are ids."""
    return _are_floats(array) or (array.dtype.kind in "iu" and array.dtype.itemsize < 4)


def _changed_answers(ours: Any, expected: Any) -> Any:
    if not _are_floats(expected):
        return ours != expected
    ours, expected = ours.astype(np.float64), expected.astype(np.float64)
    # Where stock's best classes tie, any of them is right.
    chosen = np.take_along_axis(expected, ours.argmax(-1)[..., np.newaxis], -1)
    return chosen[..., 0] < expected.max(-1)


def _lowest_cosine(ours: Any, expected: Any) -> float:
    # The infinities, such as those of masked logits, are known to be alike.
    a, b = (
        np.nan_to_num(x.astype(np.float64).reshape(len(x), -1), posinf=0, neginf=0)
        for x in (ours, expected)
    )
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    cosines = (a * b).sum(1) / np.where(lengths, lengths, 1)
    return float(np.where((a == b).all(1), 1, cosines).min())
