"""From the arguments of a call to the function that makes it, by one lookup where that can be."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from zentf import _arrays, _fallbacks
from zentf._calibration.calibration import Calibration
from zentf._call import arguments, private
from zentf._call.function import Function, OrdinaryFunction, private_fault
from zentf._call.sources import Args, Chooser, Kwargs, Source
from zentf._call.structure import Input, ListOfNumbers, put_together, take_apart
from zentf._call.tracing import Trace, Tracer
from zentf._fallbacks import NeedsOriginal

_MOST_PLANS = 1024  # One for each set of shapes. To make one again takes no trace.
_PUBLIC: private.Conditions = ("", b"")

forked = False  # Whether this process is a copy of one in which TensorFlow had started.


def _note_fork() -> None:
    global forked
    forked = private_fault.cache_info().currsize > 0 or private.has_started()


os.register_at_fork(after_in_child=_note_fork)


def is_taped() -> bool:
    return private_fault() is None and private.is_recording()


def current_conditions() -> private.Conditions:
    """Raises NeedsOriginal if the model itself must be called."""
    if tf.config.functions_run_eagerly():
        raise NeedsOriginal("run_functions_eagerly is on")
    if tf.distribute.has_strategy():
        raise NeedsOriginal("it is called under a distribution strategy")
    if not (conditions := _PUBLIC if private_fault() else private.conditions()):
        raise NeedsOriginal("TensorFlow's ops are asynchronous, or a debugger observes them")
    return conditions


class Plan:
    """All that follows from the types and shapes of a call's inputs."""

    def __init__(
        self, subject: str, trace: Trace, function: OrdinaryFunction, inputs: list[Input]
    ) -> None:
        self._subject, self.trace, self.function = subject, trace, function
        self._shapes = arguments.describe(inputs)
        self._leaves = trace.concrete.structured_outputs
        self._has_composites = any(
            map(private.is_composite, [*self._leaves, *(x.value for x in inputs)])
        )
        # A composite tensor is several of the function's arguments, and keeps their types.
        counts = [len(tf.nest.flatten(spec, expand_composites=True)) for spec in trace.specs]
        dtypes = [function.dtypes[sum(counts[:index])] for index in range(len(inputs))]
        self._casts = [
            (index, np.dtype(dtype.as_numpy_dtype), each.name)
            for index, (each, dtype) in enumerate(zip(inputs, dtypes, strict=True))
            if not private.is_composite(each.value) and not _is_of_type(each, dtype)
        ]
        self._has_tensors = not all(isinstance(x.value, np.ndarray) for x in inputs)
        self.wants_tensors = self._has_tensors or not inputs
        self._direct = None if self._has_composites else function.direct
        if self._direct:
            self._description = self._direct.describe(dtypes, [x.value.shape for x in inputs])

    def run(self, values: list[Any], as_tensors: bool) -> Any:
        if reason := self.trace.why_exact:
            _fallbacks.note(self._subject, f"each new shape costs a trace: {reason}")
        if reason := self.function.fallback:
            _fallbacks.note(self._subject, reason)
        for index, dtype, name in self._casts:
            values[index] = _arrays.convert(values[index], dtype, name)
        if self._direct:
            arrays = list(map(np.asarray, values)) if self._has_tensors else values
            if (results := self._direct.run(self._description, arrays)) is not None:
                finish = private.share if as_tensors else _arrays.unwrap_scalar
                return put_together(self.trace.results, map(finish, results))
        try:
            results = self._run_in_tensorflow(values, as_tensors)
        except tf.errors.InvalidArgumentError as error:
            message = f"{error.message}\nThe inputs were {self._shapes}."
            raise type(error)(error.node_def, error.op, message) from None
        leaves = iter(results) if as_tensors else map(to_numpy, results)
        return put_together(self.trace.results, leaves)

    def _run_in_tensorflow(self, values: list[Any], as_tensors: bool) -> Any:
        if not self._has_composites:
            return self.function.run(values, may_share=not as_tensors)
        flat = self.function.run(tf.nest.flatten(values, expand_composites=True), False)
        return tf.nest.pack_sequence_as(self._leaves, flat, expand_composites=True)


def to_numpy(value: Any) -> Any:
    return value.numpy() if isinstance(value, tf.Tensor) else value


def _is_of_type(each: Input, dtype: tf.DType) -> bool:
    return bool(arguments.dtype_of(each) == dtype and getattr(each.value.dtype, "isnative", True))


class Planner:
    def __init__(
        self,
        subject: str,
        choose: Chooser,
        precision: Mapping[str, str],
        most_traces: int | None = None,
    ) -> None:
        """`subject` names the model in messages."""
        self.subject, self.choose, self._precision = subject, choose, precision
        self._tracer = Tracer(most_traces)
        self._plans: dict[Any, Plan] = {}
        self._lock = threading.RLock()
        self.calibration: Calibration | None = None  # It must be set before the first plan.

    def plan(
        self, conditions: private.Conditions, args: Args, kwargs: Kwargs
    ) -> tuple[Plan, list[Any]]:
        """Return the plan and the values for it. May raise NeedsOriginal."""
        values: list[Any] = []
        try:
            positional = take_apart(args, values, as_given=True)
            key = conditions, positional, take_apart(kwargs, values, True) if kwargs else None
        except ListOfNumbers:
            key = None
        if plan := self._plans.get(key):
            return plan, values

        source = self.choose(args, kwargs)
        structure, inputs = source.take_apart(args, kwargs)
        trace = self._tracer.find(source, structure, inputs)
        plan = Plan(self.subject, trace, self._function(source, trace, conditions), inputs)
        tidied = [each.value for each in inputs]
        is_as_given = list(map(id, tidied)) == list(map(id, values))
        if key and is_as_given and not any(map(private.is_composite, values)):
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan, tidied

    def trace(self, args: Args) -> tuple[Trace, bool, list[Any]]:
        """Return the trace for a call, whether its source is eager, and its values."""
        source = self.choose(args, {})
        structure, inputs = source.take_apart(args, {})
        try:
            trace = self._tracer.find(source, structure, inputs)
        except NeedsOriginal:  # It may make its variables at its first call.
            source.call_once(structure, inputs)
            trace = self._tracer.find(source, structure, inputs)
        return trace, source.is_eager, [each.value for each in inputs]

    def _function(
        self, source: Source, trace: Trace, conditions: private.Conditions
    ) -> OrdinaryFunction:
        with self._lock:
            if conditions not in trace.functions:
                trace.functions[conditions] = self._make_function(source, trace, conditions)
            return trace.functions[conditions]  # type: ignore[no-any-return]

    def _make_function(
        self, source: Source, trace: Trace, conditions: private.Conditions
    ) -> OrdinaryFunction:
        ordinary = "it takes TensorFlow's ordinary call: "
        if conditions is _PUBLIC:
            return OrdinaryFunction(trace.concrete, f"{ordinary}{private_fault()}")
        if private.has_late_captures(trace.concrete):
            return OrdinaryFunction(trace.concrete, f"{ordinary}it has distributed variables")
        if self.calibration is None:
            return Function(trace.concrete, conditions, self._precision, source.is_eager)
        calibrated = self.calibration.applied_to(trace, self._precision)
        if calibrated is None:
            function = Function(trace.concrete, conditions, self._precision, source.is_eager)
            function.fallback = "it is not calibrated: the examples made no call like this"
            return function
        concrete, precision = calibrated
        return Function(concrete, conditions, precision, source.is_eager)
