"""Seeded random graphs give ONNX Runtime's answers, at each of several sizes."""

import pytest

from tests.onnx.common import REGION, assert_close, counting, ours, stock
from tests.onnx.random_graphs import STEPS, Graph

QUICK, SLOW = 300, 5000
SIZES = (2, 7), (1, 1), (5, 5), (3, 12), (2, 7)
# The inputs are about 1. Where terms cancel, ONNX Runtime may give 1e-7 for an output of zeros.
LEAST_SCALE = 0.01


def check(seed):
    graph = Graph(seed)
    model = graph.model(*graph.outputs())
    session, reference = ours(model, take_all=seed % 4 > 0), stock(model)
    with counting() as calls:
        for sizes in SIZES:
            feeds = dict.fromkeys(graph.feeds, graph.example(*sizes))
            try:
                assert_close(
                    session.run(None, feeds), reference.run(None, feeds), 1e-4, LEAST_SCALE
                )
            except Exception as error:
                raise AssertionError(f"seed {seed}, sizes {sizes}") from error
    return graph.used if calls[REGION] else set()


def test_random_graphs():
    assert set().union(*map(check, range(QUICK))) == {step.__name__ for step in STEPS}


@pytest.mark.slow
@pytest.mark.parametrize("first", range(QUICK, SLOW, 100))
def test_many_random_graphs(first):
    assert any(list(map(check, range(first, first + 100))))
