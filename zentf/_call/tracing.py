"""Finds a graph for a call: the most general one that does what the model does."""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._call import arguments, private, sizes
from zentf._call.sources import Source
from zentf._call.structure import SCALARS, Input, Structure, put_together, take_apart

Specs = tuple[tf.TypeSpec, ...]

# For a model that needs a trace for each size, or for each value of a Python argument.
_MOST_TRACES = 128
# What NumPy makes by default, and what a model is likelier to want.
_NARROWINGS: tuple[dict[tf.DType, tf.DType], ...] = (
    {},
    {tf.float64: tf.float32},
    {tf.float64: tf.float32, tf.int64: tf.int32},
)

_lock = threading.RLock()  # One for all, since tracing for open sizes alters two classes.


class NeedsOriginal(BaseException):
    """This call cannot be a graph. As no Exception, it passes through the model's own code."""


@dataclasses.dataclass(eq=False)
class Trace:
    source: Source
    structure: Structure
    specs: Specs
    concrete: Any
    results: Structure
    functions: dict[Any, Any] = dataclasses.field(default_factory=dict)  # For its callers.


class Tracer:
    def __init__(self) -> None:
        self.count = 0
        self._traces: collections.deque[Trace] = collections.deque(maxlen=_MOST_TRACES)
        self._failed: collections.deque[Any] = collections.deque(maxlen=_MOST_TRACES)
        self._autograph = False

    def find(self, source: Source, structure: Structure, inputs: list[Input]) -> Trace:
        if not source.is_built():
            raise NeedsOriginal
        misfits = list(filter(None, map(arguments.misfit, inputs)))
        if misfits and source.is_traced:
            if fault := next(filter(None, (arguments.misfit(x, 1) for x in inputs)), None):
                raise ValueError(fault)
            raise NeedsOriginal  # A signature takes another batch than it declares.
        choices = list(dict.fromkeys(_specs(inputs, narrowing) for narrowing in _NARROWINGS))
        errors: list[Exception] = []
        for exact in choices:
            if trace := self._known(source, structure, exact):
                return trace
            if (source, structure, _kinds(exact)) in tuple(self._failed):
                continue
            with _lock:
                try:
                    trace = self._known(source, structure, exact)
                    trace = trace or self._make(source, structure, inputs, exact, bool(misfits))
                except Exception as error:
                    errors.append(error)
                    continue
                wider = choices[: choices.index(exact)]
                self._failed.extend((source, structure, _kinds(each)) for each in wider)
                return trace
        if misfits:
            raise ValueError(misfits[0]) from errors[-1]
        if type(errors[-1]) is ValueError:
            cause = f"The model fails on {arguments.describe(inputs)}: {errors[-1]}"
            raise ValueError(cause) from errors[-1]
        raise errors[-1]

    def _family(self, source: Source, structure: Structure) -> list[Trace]:
        return [t for t in tuple(self._traces) if t.source is source and t.structure == structure]

    def _known(self, source: Source, structure: Structure, exact: Specs) -> Trace | None:
        for trace in self._family(source, structure):
            if all(a.is_subtype_of(b) for a, b in zip(exact, trace.specs, strict=True)):
                return trace
        return None

    def _make(
        self, source: Source, structure: Structure, inputs: list[Input], exact: Specs, odd: bool
    ) -> Trace:
        general = self._general(source, structure, inputs, exact)
        for specs in general if source.opens_sizes and not odd else ():
            if specs == exact or (source, structure, specs) in self._failed:
                continue
            with contextlib.suppress(Exception):
                with private.tracing_apart(), sizes.watching() as seen:
                    trace = self._trace(source, structure, specs)
                if source.is_traced or not (
                    seen.none
                    or (seen.tensor and _differ(trace, self._trace(source, structure, exact)))
                ):
                    self._traces.append(trace)
                    return trace
            self._failed.append((source, structure, specs))
        self._traces.append(self._trace(source, structure, exact))
        return self._traces[-1]

    def _general(
        self, source: Source, structure: Structure, inputs: list[Input], exact: Specs
    ) -> Iterator[Specs]:
        """Specs that also serve other calls, the widest first."""
        guess = sizes.with_open_length if source.guesses_lengths else sizes.with_open_batch
        widest = [
            tf.TensorSpec(x.declared.shape, spec.dtype) if x.declared else guess(spec)
            for x, spec in zip(inputs, exact, strict=True)
        ]
        usual = tuple(widest)
        for earlier in self._family(source, structure):
            pairs = zip(widest, earlier.specs, strict=True)
            merged = [a.most_specific_common_supertype([b]) for a, b in pairs]
            if None not in merged and _kinds(tuple(merged)) == _kinds(usual):
                widest = merged
        yield tuple(widest)
        yield usual
        yield tuple(map(sizes.with_open_batch, exact))

    def _trace(self, source: Source, structure: Structure, specs: Specs) -> Trace:
        results: list[Structure] = []

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def unpack(leaves: tuple[Any, ...]) -> Any:
            return put_together(structure, iter(leaves))

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def pack(result: Any) -> list[Any]:
            leaves: list[Any] = []
            results.append(take_apart(tf.nest.map_structure(_as_result, result), leaves))
            return leaves

        def compiled(*leaves: Any) -> Any:
            args, kwargs = unpack(leaves)
            with tf.variable_creator_scope(_refuse_variable):
                return pack(source.call(*args, **kwargs))

        self.count += 1
        try:
            function = tf.function(compiled, autograph=self._autograph)
            concrete = function.get_concrete_function(*specs)
        except TypeError as error:
            iterates = isinstance(error, tf.errors.OperatorNotAllowedInGraphError)
            if self._autograph or not (iterates or "interpreted as an integer" in str(error)):
                raise
            self._autograph = True  # It branches or loops on a tensor.
            return self._trace(source, structure, specs)
        return Trace(source, structure, specs, concrete, results[-1])


def _differ(general: Trace, exact: Trace) -> bool:
    results = general.concrete.outputs, exact.concrete.outputs
    return len(results[0]) != len(results[1]) or any(
        a.dtype != b.dtype or not a.shape.is_compatible_with(b.shape)
        for a, b in zip(*results, strict=True)
    )


def _refuse_variable(*_: Any, **__: Any) -> None:
    raise NeedsOriginal  # One from a trace that we then drop would never get its value.


def _as_result(value: Any) -> Any:
    if isinstance(value, tf.Operation):
        return None
    stays = isinstance(value, (*SCALARS, tf.Tensor, tf.__internal__.CompositeTensor, type(None)))
    return value if stays and not isinstance(value, tf.Variable) else tf.convert_to_tensor(value)


def _specs(inputs: list[Input], narrowing: dict[tf.DType, tf.DType]) -> Specs:
    def spec_of(each: Input) -> tf.TypeSpec:
        if not isinstance(each.value, np.ndarray | tf.Tensor):
            return tf.type_spec_from_value(each.value)
        if each.declared is not None:
            return tf.TensorSpec(each.value.shape, each.declared.dtype)
        dtype = dtype_of(each)
        return tf.TensorSpec(each.value.shape, narrowing.get(dtype, dtype))

    return tuple(map(spec_of, inputs))


def dtype_of(each: Input) -> tf.DType:
    dtype = each.value.dtype
    try:
        return tf.as_dtype(dtype if isinstance(dtype, tf.DType) or dtype.isnative else dtype.type)
    except TypeError:
        raise TypeError(f"Input '{each.name}' is of type {dtype}, which no tensor has") from None


def _kinds(specs: Specs) -> tuple[Any, ...]:
    return tuple(
        (s.dtype, s.shape.rank) if isinstance(s, tf.TensorSpec) else type(s) for s in specs
    )
