"""How `tune` judges answers."""

import math

import numpy as np
import pytest
from numpy import inf, nan

from zentf._cli.accuracy import Answers, Judge
from zentf._cli.metric import Metric
from zentf._failure import Failure


def answers(outputs, rows=2, examples=None):
    named = outputs if isinstance(outputs, dict) else {"y": outputs}
    return Answers({name: np.array(x) for name, x in named.items()}, rows, examples or rows)


def loss(metric, *batches, wanted=()):
    judge = Judge(Metric(metric), wanted, batches[0][1])
    tally = judge.new_tally()
    for ours, expected in batches:
        judge.check(expected)
        tally.add(ours, expected)
    return tally.loss


@pytest.mark.parametrize(
    ("metric", "ours", "expected", "lost"),
    [
        ("error", [1.0, nan], [2.0, nan], 0.5),
        ("error", 3.0, 4.0, 0.25),
        ("error", [b"a", b"b"], [b"a", b"c"], inf),
        ("top1", [[1.0, 9], [2, 1]], [[1.0, 2], [1, 2]], 0.5),
        ("top1", [[1.0, 2], [2, 1]], [[1.0, 1], [1, 1]], 0),
        ("top1", [[[1.0, 0], [0, 1]]] * 2, [[[1.0, 0], [1, 0]]] * 2, 0.5),
        ("top1", [1.0, 2, 3], [1.0, 3, 2], 1),
        ("top1", [[-inf, 1], [0, 1]], [[-inf, 2], [0, 2]], 0),
        ("top1", [[nan, 0], [1, 0]], [[1.0, 0], [1, 0]], inf),
        ("top1", [[7, 8], [1, 2]], [[7, 9], [1, 2]], 0.25),
        ("top1", [b"cat", b"dog"], [b"cat", b"cow"], 0.5),
        ("top1", [[7], [1]], [[7, 9], [1, 2]], inf),
        ("cosine", [[2.0, 0], [3, 4]], [[1.0, 0], [1, 0]], 0.4),
        ("cosine", [[0.0, 0], [1, 1]], [[0.0, 0], [1, 1]], 0),
        ("cosine", [[0.0, 0], [1, 1]], [[1.0, 0], [1, 1]], 1),
        ("cosine", [-inf, 3, 4], [-inf, 1, 0], 0.4),
        ("cosine", [[nan, 0], [1, 1]], [[1.0, 0], [1, 1]], inf),
    ],
)
def test_one_batch(metric, ours, expected, lost):
    assert loss(metric, (answers(ours), answers(expected))) == pytest.approx(lost)


@pytest.mark.parametrize("metric", Metric)
@pytest.mark.parametrize("is_filled", [False, True])
def test_the_batch_size_does_not_change_the_verdict(metric, is_filled):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(11, 5)) * np.arange(1, 12)[:, None]
    pair = expected + 3 * rng.normal(size=(11, 5)), expected

    def batch(x):
        return answers(np.resize(x, (4, 5)), 4, len(x)) if is_filled else answers(x, len(x))

    whole = loss(metric, [answers(x, 11) for x in pair])
    assert 0 < whole < math.inf
    assert loss(metric, *([batch(x[i : i + 4]) for x in pair] for i in (0, 4, 8))) == whole


def test_the_worst_of_the_chosen_outputs_counts():
    pair = answers({"a": [1, 2], "b": [1, 2]}), answers({"a": [1, 2], "b": [1, 3]})
    assert (loss("top1", pair), loss("top1", pair, wanted=["a"])) == (0.5, 0)


@pytest.mark.parametrize(
    ("metric", "output", "cause"),
    [
        ("top1", [0.2, 0.9], "no last axis of classes"),
        ("top1", [[0.2], [0.9]], "no last axis of classes"),
        ("top1", 0.5, "no last axis of classes"),
        ("top1", [[1j, 2], [1, 2]], "complex"),
        ("top1", [[nan, 1], [0, 1]], "NaNs on stock"),
        ("cosine", [[nan, 1], [0, 1]], "NaNs on stock"),
        ("cosine", [[0.2], [0.9]], "single numbers"),
        ("cosine", [[1, 2], [3, 4]], "labels or ids"),
        ("cosine", [b"a", b"b"], "labels or ids"),
        ("error", {}, "no outputs"),
    ],
)
def test_what_a_metric_cannot_judge(metric, output, cause):
    with pytest.raises(Failure, match=cause):
        loss(metric, [answers(output)] * 2)
