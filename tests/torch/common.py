"""Runs a function through the backend and eagerly, and shows what the backend did."""

import contextlib
import copy
import dataclasses
import operator
from collections import Counter

import torch
from torch.utils import _pytree as pytree

from tests.support import kernel_calls
from zentf import _fallbacks
from zentf._torch import program
from zentf._torch.partition import is_view

# Of the largest value. PyTorch rounds 16-bit floats after each op, and we seldom do.
TOLERANCES = {torch.float32: 2e-5, torch.float64: 2e-5, torch.bfloat16: 3e-2, torch.float16: 4e-3}


@dataclasses.dataclass
class Seen:
    programs: dict = dataclasses.field(default_factory=dict)
    notes: dict = None
    calls: Counter = None

    @property
    def regions(self):
        return [region for each in self.programs for region in each.regions]

    @property
    def taken(self):
        return _ops(node for region in self.regions for node in region.part.nodes)

    @property
    def left(self):
        return _ops(node for each in self.programs for node, _ in each.left.values())

    @property
    def share(self):
        """Of the nodes that do any work, the share that is ours."""
        nodes = (node for region in self.regions for node in region.part.nodes)
        ours = _ops(node for node in nodes if not is_view(node)).total()
        return ours / (ours + self.left.total())

    @property
    def reasons(self):
        return [reason for _, reason in self.notes]


def _ops(nodes):
    return Counter(str(node.target) for node in nodes if node.target is not operator.getitem)


@contextlib.contextmanager
def watching():
    seen = Seen()

    def run(running, arguments):
        seen.programs[running] = None
        return running.module(*arguments)

    program.observers.append(run)
    try:
        with _fallbacks.collecting() as seen.notes, kernel_calls() as seen.calls:
            yield seen
    finally:
        program.observers.remove(run)


def assert_same(actual, expected, tolerance=None, least_scale=0, strides=True):
    """Types, shapes, strides, integers, NaNs and infinities must be equal."""
    pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True)
    for ours, right in pairs:
        if not isinstance(right, torch.Tensor):
            assert ours == right
            continue
        allowed = 0
        if right.is_floating_point() and right.numel():
            scale = float(right.double().nan_to_num(0, 0, 0).abs().max())
            allowed = (tolerance or TOLERANCES[right.dtype]) * max(scale, least_scale)
        torch.testing.assert_close(ours, right, rtol=0, atol=allowed, equal_nan=True)
        if strides and right.numel():
            assert _strides(ours) == _strides(right)


def _strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def compiled(function, **options):
    return torch.compile(function, backend="zentf", **options)


def check(function, *args, fast=None, left=(), tolerance=None, **options):
    """Only the ops in `left` may stay with PyTorch, and the arguments must end up as eager's do."""
    twins = copy.deepcopy(args)
    with watching() as seen:
        actual = (compiled(function, **options) if fast is None else fast)(*args)
    assert_same((actual, args), (function(*twins), twins), tolerance)
    assert not seen.notes
    assert seen.calls["_ZentfRegion"] > 0
    assert set(seen.left) == {f"aten.{op}" for op in left}
    return seen
