"""zentf.export."""

import bisect
import contextlib
import ctypes
import dataclasses
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from zentf import _library
from zentf._calibration.calibration import Calibration, Calls
from zentf._call import errors, private, sources
from zentf._call.compiled import Compiled
from zentf._call.observer import DependsOnSize
from zentf._call.sources import Source
from zentf._call.structure import put_together
from zentf._call.tracing import Attempts, Trace
from zentf._exported import examples as example_calls
from zentf._exported import file, graph, nests, parameters
from zentf._exported.examples import Example, Shape
from zentf._failure import Failure, Refused, summary
from zentf._fallbacks import NeedsOriginal
from zentf._remedies import remedy

_MOST_NAMED_NODES = 3  # Of one op and reason.
_USUAL_REMEDY = "Do that before or after the exported model"


class FixedSizes(UserWarning):
    """An exported model takes only its example's size along an axis that might have been open."""


@dataclasses.dataclass
class _Function:
    description: dict[str, Any]
    graph: Any
    tensors: set[str]


@dataclasses.dataclass
class _Rounding:
    precision: Mapping[str, str]
    calibration: Calibration | None

    def applied_to(self, trace: Trace) -> tuple[Any, Mapping[str, str]]:
        if self.calibration is None:
            return trace.concrete, self.precision
        if (calibrated := self.calibration.applied_to(trace, self.precision)) is None:
            raise Failure("The calibration examples make other calls than the one that is exported")
        return calibrated


def export(
    model: Any,
    path: str | os.PathLike[str],
    examples: Sequence[Any],
    precision: dict[str, str],
    shapes: Mapping[str, Shape] | None = None,
    calibration: Calls | None = None,
) -> None:
    """`shapes` stand in for examples; see examples.prepare."""
    if not tf.executing_eagerly():
        raise RuntimeError("zentf.export traces its model, so it cannot be part of a graph")
    file.check_target(Path(path))
    compiled = Compiled(model, precision, calibration)  # It keeps the model's variables alive.
    model, precision = compiled.original()
    rounding = _Rounding(_asked_by_environment() | precision, compiled.calibrate())
    tensors = graph.Tensors()
    first, *by_name = sources.ways_to_call(model)

    def convert(source: Source, given: Sequence[Any], known: Mapping[str, Shape]) -> _Function:
        example = example_calls.prepare(model, source, given, known)
        return _most_open(model, source, example, rounding, tensors)

    with _generate_traceable():
        functions = [convert(first, examples, shapes or {})]
        # A SavedModel's signature may do more, such as parsing. Two graphs could not share state.
        if by_name and not any(n.op == "AssignVariableOp" for n in functions[0].graph.node):
            with contextlib.suppress(TypeError, ValueError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                functions.append(convert(by_name[0], (), shapes or {}))
    arrays = {name: tensors.arrays[name] for each in functions for name in sorted(each.tensors)}
    for index, each in enumerate(functions):
        each.description["graph"] = f"graph/{index}"
        serialised = each.graph.SerializeToString(deterministic=True)
        arrays[each.description["graph"]] = np.frombuffer(serialised, np.uint8)
    file.write(Path(path), [each.description for each in functions], arrays)


def _asked_by_environment() -> dict[str, str]:
    asked = {name: _library.text(f"private_{name}") for name in ("weights", "activations")}
    return {name: value for name, value in asked.items() if value != "float32"}


def _most_open(
    model: Any,
    source: Source,
    example: Example,
    rounding: _Rounding,
    tensors: graph.Tensors,
) -> _Function:
    """Convert the first trace that succeeds, starting with the most open sizes."""
    attempts = Attempts(source, example.structure, example.inputs)
    if not source.is_built():
        source.call_once(example.structure, example.inputs)
    *more_open, last = example.shapes() if source.opens_sizes else [[*example.shapes()][-1]]

    def convert(shapes: Sequence[Shape]) -> _Function:
        try:
            trace = attempts.with_shapes(shapes)
        except NeedsOriginal:
            source.call_once(example.structure, example.inputs)
            trace = attempts.with_shapes(shapes)
        return _convert(model, source, example, trace, rounding, tensors)

    def with_warning(shapes: Sequence[Shape]) -> _Function:
        function = convert(shapes)
        if why_fixed:
            message = f"The exported model takes only the shapes {list(shapes)}: {why_fixed}"
            warnings.warn(message, FixedSizes, stacklevel=6)
        return function

    why_fixed = None
    for shapes in more_open:
        try:
            return with_warning(shapes)
        except FixedSizes:  # The user has made warnings errors.
            raise
        except DependsOnSize as reason:
            why_fixed = summary(reason)
        except Refused as refusal:
            why_fixed = (
                f"with open sizes it needs TensorFlow: {str(refusal).splitlines()[1].strip()}"
            )
        except Exception as error:
            if not errors.is_of_tracing(error):
                raise
            why_fixed = f"with open sizes it fails: {summary(errors.original(error))}"
    try:
        return with_warning(last)
    except DependsOnSize as reason:
        raise Failure(
            f"The model cannot be exported with open sizes: {reason}. Read them with tf.shape, "
            "or give an example, whose sizes will then be fixed"
        ) from None
    except NeedsOriginal as reason:
        raise Failure(f"The model cannot be exported: {reason}") from None


def _convert(
    model: Any,
    source: Source,
    example: Example,
    trace: Trace,
    rounding: _Rounding,
    tensors: graph.Tensors,
) -> _Function:
    outputs = trace.concrete.structured_outputs
    if not outputs or any(map(private.is_composite, outputs)):
        raise TypeError("An exported model must give dense tensors, and at least one")
    results, returned = _results(trace)
    concrete, precision = rounding.applied_to(trace)
    stored = graph.stored_graph(concrete, returned, source.is_eager, precision, tensors)
    serialised = stored.SerializeToString()
    refusals = _library.json_of("private_refusals", serialised, ctypes.c_int64(len(serialised)))
    if refusals is None:
        raise Failure(f"The model cannot be exported: {_library.text('error')}")
    if refusals:
        raise Refused(_explanation(refusals))
    named = (
        n.attr[a].s.decode()
        for n in stored.node
        for a in ("shared_name", "_zentf_tensor")
        if a in n.attr
    )
    return _Function(
        _describe(model, source, example, results), stored, set(named) & set(tensors.arrays)
    )


def _results(trace: Trace) -> tuple[nests.Nest, list[int]]:
    """Return their nest, and which of the graph's outputs are in it.

    The others are the masks and the logits that Keras attaches to tensors. An array has none.
    """

    def nest(numbers: Iterable[int]) -> nests.Nest:
        return nests.describe(put_together(trace.results, map(nests.Slot, numbers)))

    outputs = range(len(trace.concrete.outputs))
    returned = sorted(index for index, _ in nests.paths(nest(outputs), ""))
    return nest(bisect.bisect_left(returned, index) for index in outputs), returned


def _describe(model: Any, source: Source, example: Example, results: nests.Nest) -> dict[str, Any]:
    args, _ = put_together(example.structure, map(nests.Slot, range(len(example.inputs))))
    given, options = parameters.describe(model, source, args)
    names = [each.name for each in example.inputs]
    for parameter, nest in given:
        if "dict" in nest:  # A key says more than a declared name, which Keras may have made up.
            for index, key in nests.paths(nest, ""):
                names[index] = key
        elif "tensor" in nest and example.inputs[nest["tensor"]].declared is None:
            names[nest["tensor"]] = parameter
    outputs = dict(
        nests.paths(results, "" if results.keys() & {"dict", "record", "fields"} else "output")
    )
    return {
        "inputs": _distinct(names),
        "outputs": _distinct([outputs[index] for index in range(len(outputs))]),
        "parameters": given,
        "options": options,
        "is_functional": sources.keras_inputs(model) is not None,
        "results": results,
    }


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}#{i}" for i, name in enumerate(names)]


def _explanation(refusals: list[dict[str, Any]]) -> str:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for node in refusals:
        groups.setdefault((node["op"], node["reason"], remedy(node) or _USUAL_REMEDY), []).append(
            node["node"]
        )
    lines = []
    for (op, reason, advice), names in groups.items():
        listed = ", ".join(f"'{name}'" for name in names[:_MOST_NAMED_NODES])
        more = len(names) - _MOST_NAMED_NODES
        lines.append(f"  {op} {listed}{f' and {more} more' * (more > 0)}: {reason}. {advice}.")
    ops = ", ".join(dict.fromkeys(op for op, _, _ in groups))
    return "\n".join(
        [
            f"The model cannot run without TensorFlow, because of {ops}:",
            *lines,
            "zentf.compile runs any model, and leaves such nodes to TensorFlow.",
        ]
    )


@contextlib.contextmanager
def _generate_traceable() -> Iterator[None]:
    """Let keras-hub's `generate` be traced. It ends by turning its tensors into NumPy arrays.

    Other threads, which call it eagerly, meet no change. A trace also gets a function of its own,
    since the model would keep one with open sizes and use it later.
    """
    if "keras_hub" not in sys.modules:
        yield
        return
    task = sys.modules["keras_hub"].models.CausalLM
    finish, make = task._normalize_generate_outputs, task.make_generate_function

    @private.unconverted
    def finish_unless_traced(self: Any, outputs: Any, is_scalar: bool) -> Any:
        return finish(self, outputs, is_scalar) if tf.executing_eagerly() else outputs[0]

    @private.unconverted
    def make_unless_traced(self: Any) -> Any:
        return make(self) if tf.executing_eagerly() else self.generate_step

    task._normalize_generate_outputs = finish_unless_traced
    task.make_generate_function = make_unless_traced
    try:
        yield
    finally:
        task._normalize_generate_outputs, task.make_generate_function = finish, make
