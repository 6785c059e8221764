"""An ATen graph whose regions run in the engine, and whose other nodes run in PyTorch."""

import itertools
import operator
import re
from collections.abc import Collection, Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.autograd import forward_ad

from zentf import _fallbacks
from zentf._torch import engine
from zentf._torch.builder import Refusal
from zentf._torch.partition import Part, Partition, is_integer
from zentf._torch.region import Region
from zentf._torch.sizes import evaluator, size_of

_serial = itertools.count()

# While zentf.explain runs, it makes the calls: with the program, and then its arguments.
observers: list[Any] = []


class Program:
    _boxed_call = True  # AOTAutograd then passes one list.

    def __init__(
        self, module: fx.GraphModule, parameters: Collection[int], precision: Mapping[str, str]
    ) -> None:
        """`parameters` are the places of those arguments that are parameters or buffers."""
        arguments = module.graph.find_nodes(op="placeholder")
        constants = module.graph.find_nodes(op="get_attr")
        self._fixed = {*(arguments[index] for index in parameters), *constants}
        self._precision = precision
        self._symbols = {
            size_of(node.meta["val"]): node
            for node in filter(is_integer, arguments)
            if isinstance(size_of(node.meta["val"]), sympy.Symbol)
        }
        prefix = f"graph{next(_serial)}"
        self.names = {node: _name(node, prefix) for node in module.graph.nodes}
        self.regions: list[Region] = []
        self.left: dict[fx.Node, tuple[fx.Node, Refusal]] = {}  # With their originals.

        self._partition = Partition(module.graph, self._symbols)
        self._graph = fx.Graph()
        self._copies = {node: self._graph.node_copy(node) for node in (*arguments, *constants)}
        for step in self._partition.schedule():
            if isinstance(step, Part):
                self._add_region(step)
            else:
                self._leave(step, self._partition.refused[step])
        self._graph.node_copy(module.graph.output_node(), self._copy_of)
        self.module = fx.GraphModule(module, self._graph)
        self._forward, self._original = self.module.forward, module

    def __call__(self, arguments: list[Any]) -> Any:
        if forward_ad._current_level >= 0:  # Dynamo has no guard for this.
            _fallbacks.note("torch.compile", "its tensors may have tangents, which we would lose")
            return self._original.forward(*arguments)
        return observers[-1](self, arguments) if observers else self._forward(*arguments)

    def _copy_of(self, node: fx.Node) -> fx.Node:
        """Views and sizes are added when they are first needed."""
        if node not in self._copies:
            if is_integer(node):
                size = evaluator(size_of(node.meta["val"]), list(self._symbols))
                self._copies[node] = self._graph.call_function(size, self._symbol_nodes())
            else:
                self._copies[node] = self._graph.node_copy(node, self._copy_of)
        return self._copies[node]

    def _symbol_nodes(self) -> tuple[fx.Node, ...]:
        return tuple(self._copies[node] for node in self._symbols.values())

    def _leave(self, node: fx.Node, refusal: Refusal) -> None:
        self._copies[node] = self._graph.node_copy(node, self._copy_of)
        self.left[self._copies[node]] = node, refusal

    def _add_region(self, part: Part) -> None:
        try:
            region = Region(part, list(self._symbols), self._fixed, self.names, self._precision)
        except (engine.Rejected, Refusal) as error:
            refusal = Refusal("malformed", f"the engine refused its region: {error}")
            _fallbacks.note(self.names[part.nodes[-1]], str(refusal))
            for node in part.nodes:
                self._leave(node, refusal)
            for state, source in part.states.items():
                operands = self._copy_of(state), self._copy_of(source)
                self._graph.call_function(torch.ops.aten.copy_.default, operands)
            return
        self.regions.append(region)
        inputs = (*map(self._copy_of, part.inputs), *self._symbol_nodes())
        call = self._graph.call_function(region, inputs)
        for index, node in enumerate(part.outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, index))


def _name(node: fx.Node, prefix: str) -> str:
    """Return one such as "layer1.0.conv1/convolution_2", which is a single line of text."""
    if not node.op.startswith("call") and node.users:  # An argument goes by its first reader.
        return _name(next(iter(node.users)), prefix)
    stack = list(node.meta.get("nn_module_stack", {}).values())
    path = stack[-1][0] if stack else ""
    path = (
        re.sub(r"(\._modules)?\['(.*?)'\]", r".\2", path).removeprefix("L.").removeprefix("self.")
    )
    return "".join(x if x.isprintable() else "?" for x in f"{path or prefix}/{node.name}")
