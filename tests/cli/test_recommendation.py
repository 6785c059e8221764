"""What `tune` makes of timings, which are made up here."""

import numpy as np
import pytest

from zentf._cli.recommendation import best, gain

STEADY = np.linspace(0.99, 1.01, 12)
SHAKY = np.linspace(0.7, 1.3, 12)


@pytest.mark.parametrize(
    ("speedups", "within_noise"),
    [
        (1.1 * STEADY, False),
        (0.9 * STEADY, False),
        (1.1 * SHAKY, True),
        (0.9 * SHAKY, True),
        (2 * SHAKY, False),
        ([1.02] * 100, True),
        ([1.2] * 10 + [0.3] * 2, False),
        ([1.2] * 9 + [0.99] * 3, True),
        ([3] * 5, True),
        ([3] * 6, False),
    ],
)
def test_a_gain_counts_only_beyond_its_noise(speedups, within_noise):
    assert gain(speedups)["within_noise"] == within_noise


@pytest.mark.parametrize("rounds", [1, 2, 6, 7, 12, 40])
def test_chance_is_rarely_taken_for_a_gain(rounds):
    gains = map(gain, np.random.default_rng(0).lognormal(0, 0.3, (2000, rounds)))
    assert np.mean([each["speedup"] > 1 and not each["within_noise"] for each in gains]) < 0.03


@pytest.mark.parametrize(
    ("speedups", "allowed", "chosen"),
    [
        ([2 * STEADY, 3 * STEADY], {0, 1, 2}, 2),
        ([2 * STEADY, 3 * STEADY], {0, 1}, 1),
        ([2 * STEADY, 2.04 * STEADY], {0, 1, 2}, 1),
        ([1.8 * STEADY, 2 * SHAKY], {0, 1, 2}, 1),
        ([1.15 * SHAKY, 1.1 * STEADY], {0, 1, 2}, 2),
        ([1.02 * STEADY, 0.5 * STEADY], {0, 1, 2}, 0),
        ([[2], [3]], {0, 1, 2}, 0),
        ([STEADY, 2 * STEADY], {1}, None),
        ([2 * STEADY, 3 * STEADY], set(), None),
    ],
)
def test_accuracy_is_given_up_only_for_a_real_gain(speedups, allowed, chosen):
    rows = [
        gain(each) | {"loss": 0, "difference": index, "within": index in allowed}
        for index, each in enumerate([[1], *speedups])
    ]
    assert best(rows) is (None if chosen is None else rows[chosen])
