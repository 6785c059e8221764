"""Runs a graph with the ranges that calibration has found for its convolutions.

Models of one class share a graph, and each has ranges of its own. So the ranges are more arguments
of the graph, and are looked up by the filters that a call brings.
"""

import inspect
import threading
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from zentf._precision import CALIBRATED
from zentf._torch import calibration, weights
from zentf._torch.builder import Builder, Value
from zentf._torch.lowering import lowers
from zentf._torch.program import Program

Range = tuple[torch.Tensor, torch.Tensor]  # Its low and its high end.

_STALE = (
    "zentf: the model's weights have changed since the calibration, so it now takes its ranges "
    "from each call, which is slower. Compile it again to calibrate the new weights"
)


@torch.library.custom_op("zentf::may_round", mutates_args=())
def _may_round(x: torch.Tensor, low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
    """The engine rounds it to that range if a layer gains by that. PyTorch has no reason to."""
    return x.clone()


@lowers("zentf::may_round")
def _lower(g: Builder, x: Value, low: Value, high: Value) -> str:
    how = f"quantisation={{Calibrated per_channel={low.rank}}}"
    levels = g.add(f"FindLevels{{{how}}}", low, high)
    rounded = g.add(f"FakeQuant{{{how}}}", g.move_axis(g.operand(x), 4, 1, 3), levels)
    return g.move_axis(rounded, 4, 3, 1)


class _Calibration:
    """One model's ranges. It keeps none of the model's tensors alive."""

    def __init__(self, model: Callable[..., Any], calls: calibration.Calls) -> None:
        survey, found = calibration.measure(model, calls)
        self.filters = [weakref.ref(survey.weights[taps]) for taps in survey.image_of]
        self.ranges = WeakIdKeyDictionary()
        for taps, each in found.items():
            self.ranges[survey.weights[taps]] = torch.tensor(each.lows), torch.tensor(each.highs)
        sources = list(survey.weights.values())[: survey.needed]
        self._sources = [weakref.ref(each) for each in sources]
        self._copies = [each.detach().clone() for each in sources]
        self._keys, self._last_keys = weights.Keys(), b""
        self._is_stale = False

    def is_current(self) -> bool:
        """Whether the weights behind the ranges have the values that they had."""
        if self._is_stale:
            return False
        # One that has gone was made in the call, or has been replaced along with its graph.
        pairs = [
            (x, y)
            for ref, y in zip(self._sources, self._copies, strict=True)
            if (x := ref()) is not None
        ]
        keys = self._keys.of([source for source, _ in pairs])
        if keys != self._last_keys or not weights.have_versions(keys):
            self._is_stale = not all(source.equal(copy) for source, copy in pairs)
            self._last_keys = keys
        if self._is_stale:
            self._copies.clear()
            warnings.warn(_STALE, stacklevel=1)
        return not self._is_stale


class Calibrator:
    """What one `calibration=` gives, for all the graphs and models that are compiled with it."""

    def __init__(self, examples: Iterable[Any]) -> None:
        calibration.check_examples(examples)
        self._examples = examples
        self._calls: calibration.Calls = ()
        self._by_filter = WeakIdKeyDictionary()
        self._lock = threading.RLock()

    def program(
        self, module: fx.GraphModule, parameters: Collection[int], precision: Mapping[str, str]
    ) -> "_CalibratedProgram":
        return _CalibratedProgram(module, parameters, precision, self)

    def ranges_of(self, filters: Sequence[torch.Tensor]) -> list[Range | None] | None:
        """None if the examples do not reach these convolutions, or if the ranges are stale."""
        with self._lock:
            if filters[0] not in self._by_filter:
                self._calls = self._calls or calibration.as_calls(self._examples)
                fresh = _Calibration(_compiled_callable(), self._calls)
                self._by_filter[filters[0]] = None
                self._by_filter.update(
                    (taps(), fresh) for taps in fresh.filters if taps() is not None
                )
            known = self._by_filter[filters[0]]
            return list(map(known.ranges.get, filters)) if known and known.is_current() else None


def _compiled_callable() -> Callable[..., Any]:
    """Return what torch.compile was given. It tells a backend nothing of that."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "compile_wrapper" and "fn" in frame.f_locals:
            function: Callable[..., Any] = frame.f_locals["fn"]
            return function
    raise RuntimeError("calibration needs a release of PyTorch that zentf knows")


class _CalibratedProgram:
    _boxed_call = True

    def __init__(
        self,
        module: fx.GraphModule,
        parameters: Collection[int],
        precision: Mapping[str, str],
        calibrator: Calibrator,
    ) -> None:
        self._module, self._parameters, self._precision = module, parameters, precision
        self._calibrator = calibrator
        self._uncalibrated = Program(module, parameters, precision)
        self._programs: dict[tuple[int | None, ...], Program] = {}  # By the ranks of the ranges.
        self._filters = [place for _, place in _convolutions(module.graph, parameters)]
        writes = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        arguments = module.graph.find_nodes(op="placeholder")
        if any(arguments.index(node.args[0]) in parameters for node in writes):
            raise ValueError(
                "calibration calls the model many times, so it needs one that changes no buffer, "
                "as in eval mode. Without calibration, activations='int8' takes its ranges from "
                "each call"
            )

    def __call__(self, arguments: list[Any]) -> Any:
        filters = [arguments[place] for place in self._filters]
        ranges = self._calibrator.ranges_of(filters) if filters else None
        if ranges is None:
            return self._uncalibrated(arguments)
        ranks = tuple(each and each[0].dim() for each in ranges)
        if ranks not in self._programs:
            self._programs[ranks] = self._with_ranges(ranges)
        return self._programs[ranks](
            [*arguments, *(end for each in ranges if each for end in each)]
        )

    def _with_ranges(self, ranges: Sequence[Range | None]) -> Program:
        graph = fx.Graph()
        graph.output(graph.graph_copy(self._module.graph, {}))
        arguments = graph.find_nodes(op="placeholder")
        count = len(arguments)
        results = set(graph.output_node().all_input_nodes)
        convolutions = [node for node, _ in _convolutions(graph, self._parameters)]
        for node, each in zip(convolutions, ranges, strict=True):
            for end in each or ():
                with graph.inserting_after(arguments[-1]):
                    arguments.append(graph.placeholder(f"range_{len(arguments)}"))
                arguments[-1].meta["val"] = end
            image = node.args[0]
            if each is None or image.target is torch.ops.zentf.may_round.default:
                continue
            # A tensor that the caller sees is in floats anyway, so only convolutions read codes.
            is_seen = image.op == "placeholder" or image in results
            readers = [x for x in image.users if x in convolutions or not is_seen]
            with graph.inserting_before(min(readers)):
                operands = (image, *arguments[-2:])
                rounded = graph.call_function(torch.ops.zentf.may_round.default, operands)
            rounded.meta = dict(image.meta)
            for reader in readers:
                reader.replace_input_with(image, rounded)
        parameters = {*self._parameters, *range(count, len(arguments))}
        return Program(
            fx.GraphModule(self._module, graph), parameters, {**self._precision, **CALIBRATED}
        )


def _convolutions(graph: fx.Graph, parameters: Collection[int]) -> list[tuple[fx.Node, int]]:
    """Return those that calibration sees, each with the place of its filter among the arguments."""
    arguments = graph.find_nodes(op="placeholder")
    places = {arguments[place]: place for place in parameters}
    return [
        (node, places[node.args[1]])
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
        if node.args[1] in places
        and (node.meta["val"].dim(), node.meta["val"].dtype) == (4, torch.float32)
        and not node.args[6]  # It is not transposed.
    ]
