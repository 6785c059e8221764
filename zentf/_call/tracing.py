"""Finds a graph for a call: an earlier trace that serves it, or a new one.

A new trace is the first of two attempts that succeeds:

1. With open sizes: those that the model declares open, and those that have been seen to vary. The
   observer stops this attempt if the model's Python looks at one of them.
2. With the exact sizes, as tf.function would trace it.

No lock is held, since the model's own code runs here. Threads that need a trace at the same moment
each make one.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._call import arguments, errors, narrowing, private
from zentf._call.observer import DependsOnSize, Observer
from zentf._call.sources import Source
from zentf._call.structure import SCALARS, Input, Structure, put_together, take_apart
from zentf._call.watch import Watch
from zentf._failure import summary
from zentf._fallbacks import NeedsOriginal

Specs = tuple[tf.TypeSpec, ...]

# For a model that needs a trace for each size, or for each value of a Python argument.
_KEPT_TRACES = 128


@dataclasses.dataclass(eq=False)
class Trace:
    specs: Specs
    concrete: Any
    arguments: Structure
    results: Structure
    derived: Watch  # If this no longer holds, the trace is out of date.
    family: Any = None  # The calls whose arguments differ in their sizes alone.
    why_exact: str | None = None  # If an attempt with open sizes has failed.
    functions: dict[Any, Any] = dataclasses.field(default_factory=dict)  # For its callers.


class Tracer:
    def __init__(self, most_traces: int | None) -> None:
        self._traces: collections.deque[Trace] = collections.deque(maxlen=_KEPT_TRACES)
        self._most_traces, self._count = most_traces, 0

    def find(self, source: Source, structure: Structure, inputs: list[Input]) -> Trace:
        if not source.is_built():
            raise NeedsOriginal("this call builds it")
        misfits = list(filter(None, map(arguments.misfit, inputs)))
        if misfits and source.is_traced:
            if fault := next(filter(None, (arguments.misfit(x, 1) for x in inputs)), None):
                raise ValueError(fault)
            raise NeedsOriginal("its signature declares another batch size")

        given = tuple(map(_spec_of, inputs))
        family = source, structure, tuple(map(_kind_of, given))
        earlier = [trace for trace in tuple(self._traces) if trace.family == family]
        for trace in earlier:
            pairs = zip(_retyped(given, trace.specs), trace.specs, strict=True)
            if all(a.is_subtype_of(b) for a, b in pairs):
                return trace
        if self._most_traces is not None and self._count >= self._most_traces:
            raise NeedsOriginal(f"it has been traced for {self._most_traces} other kinds of call")
        self._count += 1

        attempts = Attempts(source, structure, inputs)
        try:
            trace = attempts.first_to_succeed(given, earlier, opens_sizes=not misfits)
        except Exception as error:
            raise _in_users_terms(error, inputs, misfits) from error.__cause__
        trace.family = family
        self._traces.append(trace)
        return trace


@dataclasses.dataclass
class Attempts:
    source: Source
    structure: Structure
    inputs: list[Input]

    def first_to_succeed(self, given: Specs, earlier: list[Trace], opens_sizes: bool) -> Trace:
        exact = _retyped(given, earlier[-1].specs) if earlier else given
        declared = tuple(map(_as_declared, self.inputs, exact))
        if self.source.is_traced:
            return self._trace(declared)
        opened = declared
        for trace in earlier:
            pairs = zip(opened, trace.specs, strict=True)
            opened = tuple(a.most_specific_common_supertype([b]) or a for a, b in pairs)

        why_exact = earlier[-1].why_exact if earlier else None
        if opens_sizes and self.source.opens_sizes and opened != exact and not why_exact:
            try:
                return self._trace(opened, _open_axes(opened), opened == declared)
            except DependsOnSize as stop:
                why_exact = str(stop)
            except Exception as error:
                if not errors.is_of_tracing(error):
                    raise
                why_exact = f"with open sizes it fails: {summary(errors.original(error))}"
        trace = self._trace(exact) if earlier else self._with_fewest_narrowed(exact)
        trace.why_exact = why_exact
        return trace

    def with_shapes(self, shapes: Sequence[Sequence[int | None]]) -> Trace:
        """For a graph that must serve all these shapes. May raise DependsOnSize."""
        specs = tuple(map(tf.TensorSpec, shapes, self._dtypes))
        is_open = not self.source.is_traced
        return self._trace(specs, _open_axes(specs) if is_open else frozenset(), is_declared=True)

    @functools.cached_property
    def _dtypes(self) -> list[tf.DType]:
        specs = tuple(map(_spec_of, self.inputs))
        pairs = zip(self.inputs, specs, strict=True)
        if any(each.declared is None and spec.dtype in narrowing.NARROW for each, spec in pairs):
            specs = self._with_fewest_narrowed(specs).specs
        return [spec.dtype for spec in specs]

    def _with_fewest_narrowed(self, exact: Specs) -> Trace:
        traces: dict[narrowing.Indices, Trace] = {}
        failures: list[Exception] = []

        def graph_with(narrowed: narrowing.Indices) -> Any:
            specs = tuple(
                tf.TensorSpec(spec.shape, narrowing.NARROW[spec.dtype]) if i in narrowed else spec
                for i, spec in enumerate(exact)
            )
            try:
                traces[narrowed] = self._trace(specs)
            except Exception as error:
                if not (errors.is_of_tracing(error) or isinstance(error, TypeError)):
                    raise
                failures.append(error)
                return None
            graph = traces[narrowed].concrete.graph
            placeholders = tf.nest.pack_sequence_as(
                specs, graph.inputs[: len(tf.nest.flatten(specs, True))], expand_composites=True
            )
            return graph.get_operations(), placeholders

        if graph_with(frozenset()):
            return traces[frozenset()]
        dtypes = [
            spec.dtype if isinstance(spec, tf.TensorSpec) and each.declared is None else None
            for each, spec in zip(self.inputs, exact, strict=True)
        ]
        if self.source.narrows and (narrowed := narrowing.fewest(dtypes, graph_with)):
            return traces[narrowed]
        raise failures[-1]

    def _trace(
        self, specs: Specs, open_axes: Set[int] = frozenset(), is_declared: bool = False
    ) -> Trace:
        """A user's code gets AutoGraph, as under tf.function. A library's seldom needs it, and to
        convert a model of Transformers takes five times as long as to trace it.
        """
        call = (open_axes and self.source.call_with_open_sizes) or self.source.call
        if not self.source.has_users_code():
            try:
                return self._trace_once(call, specs, Observer(open_axes, is_declared))
            except TypeError as error:  # Python has branched or looped on a tensor.
                if not errors.is_of_tracing(error):
                    raise
        return self._trace_once(
            private.with_autograph(call), specs, Observer(open_axes, is_declared)
        )

    def _trace_once(self, call: Callable[..., Any], specs: Specs, observer: Observer) -> Trace:
        results = []
        self.source.observe(observer)

        def compiled(*leaves: Any) -> list[Any]:
            args, kwargs = put_together(self.structure, iter(leaves))
            with tf.variable_creator_scope(_refuse_variable), observer.observing():
                result = call(*args, **kwargs)
            outputs: list[Any] = []
            results.append(take_apart(tf.nest.map_structure(_as_result, result), outputs))
            return outputs

        concrete = tf.function(compiled, autograph=False).get_concrete_function(*specs)
        return Trace(specs, concrete, self.structure, results[-1], observer.derived)


def _in_users_terms(error: Exception, inputs: list[Input], misfits: list[str]) -> BaseException:
    if errors.is_of_tracing(error) and (misfits or type(error) is ValueError):
        cause = f"The model fails on {arguments.describe(inputs)}: {error}"
        return ValueError(misfits[0] if misfits else cause).with_traceback(error.__traceback__)
    return errors.as_raised(error)


def _refuse_variable(*_: Any, **__: Any) -> None:
    # A variable from a trace that is then dropped would never get its value.
    raise NeedsOriginal("this call creates variables")


def _as_result(value: Any) -> Any:
    if isinstance(value, tf.Operation):
        return None
    stays = isinstance(value, (*SCALARS, tf.Tensor, tf.__internal__.CompositeTensor, type(None)))
    return value if stays and not isinstance(value, tf.Variable) else tf.convert_to_tensor(value)


def _spec_of(each: Input) -> tf.TypeSpec:
    if not isinstance(each.value, np.ndarray | tf.Tensor):
        return tf.type_spec_from_value(each.value)
    dtype = arguments.dtype_of(each) if each.declared is None else each.declared.dtype
    return tf.TensorSpec(each.value.shape, dtype)


def _as_declared(each: Input, exact: tf.TypeSpec) -> tf.TypeSpec:
    """Open the sizes that the model declares open."""
    shape = each.usual_shape if each.declared is None else each.declared.shape
    if not isinstance(exact, tf.TensorSpec) or shape is None:
        return exact
    if shape.rank != exact.shape.rank:
        return exact if shape.rank is not None else tf.TensorSpec(None, exact.dtype)
    sizes = [
        size if usual is not None else None for size, usual in zip(exact.shape, shape, strict=True)
    ]
    return tf.TensorSpec(sizes, exact.dtype)


def _open_axes(specs: Specs) -> set[int]:
    shapes = [getattr(spec, "shape", tf.TensorShape(None)) for spec in specs]
    sizes = [[None] * 2 if shape.rank is None else list(shape) for shape in shapes]
    return {axis for each in sizes for axis, size in enumerate(each) if size is None}


def _retyped(specs: Specs, like: Specs) -> Specs:
    return tuple(
        tf.TensorSpec(a.shape, b.dtype) if isinstance(a, tf.TensorSpec) else a
        for a, b in zip(specs, like, strict=True)
    )


def _kind_of(spec: tf.TypeSpec) -> Any:
    return (spec.dtype, spec.shape.rank) if isinstance(spec, tf.TensorSpec) else type(spec)
