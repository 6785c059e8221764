"""Random functions against eager. ZENTF_TEST_SEEDS, such as 100:5000, searches further."""

import copy
import os
import re

import pytest

from tests.torch.common import assert_same, compiled, watching
from tests.torch.random_graphs import Function

SEEDS = range(*map(int, os.environ.get("ZENTF_TEST_SEEDS", "0:50").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_function(seed):
    made = Function(seed)
    print(made.source)
    # For some layouts of their inputs, PyTorch traces these with other strides than eager gives.
    strides = not re.search("roll|group_norm|batch_norm|interpolate", made.source)
    fast = compiled(made.function)
    for call in made.calls:
        ours, right = copy.deepcopy(call), copy.deepcopy(call)
        with watching() as seen:
            results = fast(*ours)
        # A result may be what is left of far larger values, so the error is against their size.
        assert_same(
            (results, ours), (made.function(*right), right), 1e-4, least_scale=1, strides=strides
        )
        assert not seen.notes
        assert "malformed" not in {why.code for x in seen.programs for _, why in x.left.values()}
