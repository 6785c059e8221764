"""Whole models are right, and wholly ours. With -s it prints each one's share."""

import pytest
import torch
from torch.utils import _pytree as pytree

from tests.torch.common import assert_same, compiled, watching
from tests.torch.families import FAMILIES
from zentf._torch import partition


def tensors(result):
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def check_family(name, prepare=lambda x: x, tolerance=1e-4, **options):
    model, inputs = FAMILIES[name]()
    model, inputs = (
        prepare(model),
        {key: prepare(x) if x.is_floating_point() else x for key, x in inputs.items()},
    )
    args = [inputs.pop("x")] if "x" in inputs else []
    with watching() as seen:
        result = compiled(model, **options)(*args, **inputs)
    assert_same(tensors(result), tensors(model(*args, **inputs)), tolerance)
    print(f"{name}: {seen.share:.1%} ours, in {len(seen.regions)} regions; left {dict(seen.left)}")
    assert not seen.notes
    return seen


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name):
    assert check_family(name).share == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_family_with_open_sizes(name):
    # The floats among a model's attributes are then arguments, which PyTorch converts.
    seen = check_family(name, dynamic=True)
    assert len(seen.regions) <= 3 and not any(map(partition._LAYER.search, seen.left))
