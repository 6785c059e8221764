"""Decides which nodes of a graph are ours, and gathers those into regions.

Nodes get levels, which run from the highest down: the even ones are regions, and the odd ones are
PyTorch's. Each node takes the lowest level that its readers allow, so what is made from weights or
from constants ends up in the region that uses it. In `mm -> sort -> add`, `add` has level 0, `sort`
level 1 and `mm` level 2.

A view has no level. It costs nothing, so each side that reads it makes it again. Regions therefore
give only whole tensors, and the graph's outputs have the strides and the aliases that they should.
"""

import collections
import dataclasses
import operator
import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import torch
from torch import fx

from zentf._torch import (  # noqa: F401 (They register their ops.)
    decompositions,
    lower_elementwise,
    lower_indexing,
    lower_moves,
    lower_products,
    lower_quantised,
    lower_reductions,
    lower_windows,
)
from zentf._torch.builder import Builder, Refusal, Value, need
from zentf._torch.lowering import is_known, lower
from zentf._torch.sizes import sizes_of, symbols_in

aten = torch.ops.aten

# A region costs about as much to call as this many of PyTorch's small ops.
_LEAST_NODES_WITHOUT_LAYER = 4
_LAYER = re.compile("mm|convolution|pool|norm|attention|softmax|bag|resize|layer")

_LAST = -1  # The level of the graph's outputs.


@dataclasses.dataclass
class Part:
    """The nodes of one region."""

    nodes: list[fx.Node]  # In order, with the views that they read.
    inputs: list[fx.Node]  # Only tensors.
    outputs: list[fx.Node]
    states: dict[fx.Node, fx.Node]  # From an input to its next value.


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def is_integer(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), int | torch.SymInt)


class Partition:
    def __init__(self, graph: fx.Graph, symbols: Container[Any]) -> None:
        """`symbols` are those whose values are among the graph's arguments."""
        self._symbols = symbols
        self._calls = [node for node in graph.nodes if node.op.startswith("call")]
        self.refused: dict[fx.Node, Refusal] = {}
        for node in self._calls:
            try:
                self._survey(node)
            except Refusal as refusal:
                self.refused[node] = refusal.with_traceback(None)
        self._assign_levels()
        if cheap := self._too_cheap():
            reason = Refusal("too_cheap", "it is too cheap to gain alone")
            self.refused.update(dict.fromkeys(cheap, reason))
            self._assign_levels()
        self._states = self._find_states()

    def schedule(self) -> list[Part | fx.Node]:
        """Return the regions and PyTorch's nodes in the order in which they run. None is free."""
        steps: list[Part | fx.Node] = []
        for level, nodes in sorted(self._by_level().items(), reverse=True):
            steps += (
                [x for x in nodes if x not in self._states] if level % 2 else [self._part(nodes)]
            )
        return steps

    def is_free(self, node: fx.Node) -> bool:
        """Whether each side that needs it computes it for itself."""
        if not node.op.startswith("call"):
            return False
        if is_integer(node):
            return self._has_known_sizes([node]) and "scalar" not in str(node.target)
        return is_view(node) and node not in self.refused

    def _has_known_sizes(self, nodes: Iterable[fx.Node]) -> bool:
        used = symbols_in([node.meta.get("val") for node in nodes])
        return all(symbol in self._symbols for symbol in used)

    def _survey(self, node: fx.Node) -> None:
        if node.target is operator.getitem and node.all_input_nodes[0] in self.refused:
            raise self.refused[node.all_input_nodes[0]]
        lower(Builder(), node, _stand_in)
        are_known = self._has_known_sizes([node, *node.all_input_nodes])
        need(are_known, "unknown_shape", "one of its sizes depends on the data")
        # The result of a write to a slice has the slice's surroundings, which as_strided can read.
        is_exposed = any("as_strided" in str(user.target) for user in node.users)
        is_write = re.search(r"\.copy\.|scatter", str(node.target))
        need(not (is_exposed and is_write), "boundary", "as_strided reads it")

    def _readers(self, node: fx.Node, passes: Callable[[fx.Node], bool]) -> Iterator[fx.Node]:
        """Yield its users that are not free, and those of each user that `passes` it on."""
        for user in node.users:
            if not self.is_free(user):
                yield user
            if passes(user) and not is_integer(user):
                yield from self._readers(user, passes)

    def _assign_levels(self) -> None:
        self._levels: dict[fx.Node, int] = {}
        next_effect = _LAST  # Random draws and assertions keep their order.
        for node in reversed(self._calls):
            if self.is_free(node):
                continue
            readers = self._readers(node, self.is_free)
            level = max((self._levels.get(reader, _LAST) for reader in readers), default=_LAST)
            has_effect = _may_have_effect(node)
            level = max(level, next_effect) if has_effect else level
            self._levels[node] = level + (level % 2 != (node in self.refused))
            next_effect = self._levels[node] if has_effect else next_effect
        for node in self._calls:
            if node.target is operator.getitem and node.args[0] in self._levels:
                self._levels[node] = self._levels[node.all_input_nodes[0]]

    def _by_level(self) -> dict[int, list[fx.Node]]:
        nodes = collections.defaultdict(list)
        for node in self._calls:
            if node in self._levels:
                nodes[self._levels[node]].append(node)
        return nodes

    def _too_cheap(self) -> list[fx.Node]:
        """A graph that is all ours is taken whatever its size, as the user has asked."""
        if all(level == 0 or _is_write(node) for node, level in self._levels.items()):
            return []
        return [
            node
            for level, nodes in self._by_level().items()
            if level % 2 == 0
            and len(nodes) < _LEAST_NODES_WITHOUT_LAYER
            and not any(_LAYER.search(str(node.target)) for node in nodes)
            for node in nodes
        ]

    def _find_states(self) -> dict[fx.Node, int]:
        """Return the writes to arguments that a region makes itself, each with that one's level.

        A graph ends with a `copy_` to each argument that it changes. The region that computes the
        new value can write it at once, and perhaps in place, if nothing reads the old one later.
        """
        states = {}
        for node in filter(_is_write, self._calls):
            target, source = node.args[:2]
            root = source
            while self.is_free(root):
                root = root.all_input_nodes[0]
            level = self._levels.get(root, _LAST)
            readers = set(self._readers(target, is_view)) - {node}
            old, new = target.meta["val"], source.meta["val"]
            if (
                level % 2 == 0
                and target.op == "placeholder"
                and not node.users
                and (old.dtype, old.device) == (new.dtype, new.device)
                and sizes_of(old.shape) == sizes_of(new.shape)
                and all(self._levels.get(reader, _LAST) >= level for reader in readers)
            ):
                states[node] = level
        return states

    def _part(self, members: list[fx.Node]) -> Part:
        level = self._levels[members[0]]
        writes = [node for node, own in self._states.items() if own == level]
        states = {node.args[0]: node.args[1] for node in writes}
        nodes: set[fx.Node] = set()
        inputs = set(states)
        pending = [*members, *states.values()]
        while pending:
            node = pending.pop()
            if node in nodes or is_integer(node):
                continue
            if self._levels.get(node) == level or self.is_free(node):
                nodes.add(node)
                pending += node.all_input_nodes
            else:
                inputs.add(node)

        def is_read_outside(node: fx.Node) -> bool:
            return any(
                x not in nodes and x not in writes for x in self._readers(node, self.is_free)
            )

        return Part(sorted(nodes), sorted(inputs), list(filter(is_read_outside, members)), states)


def _may_have_effect(node: fx.Node) -> bool:
    """A custom op, or the branch of a torch.cond, can draw random numbers without saying so."""
    is_opaque = getattr(node.target, "namespace", "aten") != "aten" and not is_known(node)
    return is_opaque or node.is_impure()


def _is_write(node: fx.Node) -> bool:
    return node.target is aten.copy_.default


def _stand_in(node: fx.Node) -> Any:
    example = node.meta["val"]
    return Value("%", example.dtype, example) if isinstance(example, torch.Tensor) else example
