"""A group of nodes that the engine runs in one call."""

import contextlib
import functools
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from zentf import _fallbacks
from zentf._torch import engine, weights
from zentf._torch.builder import Builder, Value
from zentf._torch.lowering import lower
from zentf._torch.partition import Part, is_integer
from zentf._torch.sizes import evaluator, is_dense, memory_order, size_of, sizes_of, symbols_in

_CPU = torch.device("cpu")


class Region:
    """It is called with the part's inputs and then the symbols, and returns the part's outputs."""

    def __init__(
        self,
        part: Part,
        symbols: Sequence[Any],
        fixed: Container[fx.Node],
        names: Mapping[fx.Node, str],
        precision: Mapping[str, str],
    ) -> None:
        """`fixed` are the parameters, buffers and constants. Raises engine.Rejected."""
        self.__name__ = "region"
        self.part, self._symbols, self.name = part, symbols, names[part.nodes[-1]]
        text, symbol_inputs = _write(part, fixed, names, None)
        self.model = engine.Model(text, precision)
        if batch := _fixed_batch(part, fixed):
            with contextlib.suppress(engine.Rejected):
                model = engine.Model(_write(part, fixed, names, batch)[0], precision)
                self.model = model if model.can_split_batch else self.model
        self._count = len(part.inputs)
        self._symbol_inputs = [(symbols.index(x), x.is_nonnegative) for x in symbol_inputs]
        self._cached_of = _getter(self.model.cached)
        self._keys = weights.Keys([names[node] for node in self._cached_of(part.inputs)])
        self.uncached = [
            names[x] for x in part.inputs if x in fixed and not is_dense(x.meta["val"])
        ]
        self._states_of = _getter([part.inputs.index(state) for state in part.states])

        # Dynamo checks that the graph's arguments have the sizes and strides that were traced.
        self._layouts = [b""] * self._count
        self._varying = []
        for index, node in enumerate(part.inputs):
            if node.op.startswith("call") or symbols_in(node.meta["val"]):
                self._varying.append(index)
            else:
                self._layouts[index] = _layout_of(node.meta["val"])

        examples = [node.meta["val"] for node in part.outputs]
        self._results = [(each.dtype, _getter(memory_order(each))) for each in examples]
        shapes = [[sizes_of(each.shape), sizes_of(each.stride())] for each in examples]
        self._shapes = evaluator(shapes, symbols)
        self._plan = functools.lru_cache(1)(self._make_plan)

    def __call__(self, *arguments: Any) -> list[torch.Tensor]:
        inputs, symbols = arguments[: self._count], arguments[self._count :]
        allocators, extras, later_layouts = self._plan(*symbols)
        outputs = [allocate() for allocate in allocators]
        layouts = self._layouts.copy()
        for index in self._varying:
            layouts[index] = _layout_of(inputs[index])
        states = self._states_of(inputs)
        magnitudes = weights.before_writing(states) if states else None
        keys = self._keys.of(self._cached_of(inputs))
        addresses = [*map(torch.Tensor.const_data_ptr, (*inputs, *extras, *outputs))]
        try:
            self.model.run(b"".join(layouts) + later_layouts, addresses, keys, magnitudes)
        except engine.Rejected as error:
            reason = str(error)
        else:
            if magnitudes:
                weights.after_writing(states, magnitudes)
            return outputs
        # So an error is PyTorch's own, and what only we cannot take still gets its answer.
        results = self._run_in_pytorch(inputs, symbols)
        _fallbacks.note(self.name, f"PyTorch ran its region, as we rejected the inputs: {reason}")
        return results

    def _make_plan(self, *symbols: int) -> tuple[list[Any], list[torch.Tensor], bytes]:
        """Return each output's allocator, the inputs that bring symbols, and their layouts."""
        extras = [_bring(symbols[index], is_size) for index, is_size in self._symbol_inputs]
        allocators, layouts = [], list(map(_layout_of, extras))
        for (shape, strides), (dtype, in_order) in zip(
            self._shapes(*symbols), self._results, strict=True
        ):
            allocators.append(
                functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=_CPU)
            )
            # The engine gives each output with its axes in the order in which they lie in memory.
            layouts.append(engine.layout(dtype, in_order(shape), in_order(strides)))
        return allocators, extras, b"".join(layouts)

    def _run_in_pytorch(self, inputs: Sequence[Any], symbols: Sequence[int]) -> list[torch.Tensor]:
        values = dict(zip(self.part.inputs, inputs, strict=True))

        def value_of(node: fx.Node) -> Any:
            if is_integer(node):
                return evaluator(size_of(node.meta["val"]), self._symbols)(*symbols)
            return values[node]

        for node in self.part.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), value_of)
            values[node] = node.target(*args, **kwargs)
        for state, source in self.part.states.items():
            values[state].copy_(values[source])
        return [values[node] for node in self.part.outputs]


def _fixed_batch(part: Part, fixed: Container[fx.Node]) -> int | None:
    """Return the number of examples, if it is a constant and the outputs and an input agree."""
    firsts = [sizes_of(node.meta["val"].shape[:1]) for node in part.inputs if node not in fixed]
    results = [sizes_of(node.meta["val"].shape[:1]) for node in part.outputs]
    for [size] in filter(None, firsts):
        if (
            isinstance(size, int)
            and size > 1
            and not part.states
            and all(x == [size] for x in results)
        ):
            return size
    return None


def _write(
    part: Part, fixed: Container[fx.Node], names: Mapping[fx.Node, str], batch: int | None
) -> tuple[str, list[Any]]:
    """Return the part's text, and the symbols that follow its inputs."""
    g = Builder(batch)
    values: dict[fx.Node, Any] = {}
    for node in part.inputs:
        example = node.meta["val"]
        is_weight = node in fixed and node not in part.states and is_dense(example)
        kind = "state" if node in part.states else "weight" if is_weight else "input"
        order = [] if kind == "state" else memory_order(example)
        name = g.declare(kind, example.dtype, sizes_of(example.shape), order)
        values[node] = Value(name, example.dtype, example, is_weight)
    for node in part.nodes:
        g.node_name = names[node]
        values[node] = lower(g, node, values.__getitem__)

    def as_pytorch_has_it(value: Value) -> str:
        return value.name if value.stored == value.dtype else g.cast(value, value.dtype)

    outputs = [values[node] for node in part.outputs]
    results = [g.transpose(as_pytorch_has_it(x), memory_order(x.example)) for x in outputs]
    ending = [f"return {result}" for result in results]
    for state, source in part.states.items():
        ending.append(f"assign {values[state].name}, {as_pytorch_has_it(values[source])}")
    return "\n".join(g.lines + ending), g.symbol_inputs


def _layout_of(tensor: torch.Tensor) -> bytes:
    return engine.layout(tensor.dtype, tensor.shape, tensor.stride())


def _bring(symbol: int, is_size: bool) -> torch.Tensor:
    """See `Builder._declare_symbol`."""
    if is_size:
        return torch.empty((0, symbol), dtype=torch.int64, device="cpu")
    return torch.tensor(symbol, device="cpu")


def _getter(indices: Sequence[int]) -> Callable[[Any], Sequence[Any]]:
    """As `operator.itemgetter`, but its result is a sequence however few the indices are."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return lambda items: [items[index] for index in indices]
