"""From the arguments of a call to the function that makes it, by one lookup where that can be."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._call import arguments, private
from zentf._call.function import Function, OrdinaryFunction, private_fault
from zentf._call.sources import Args, Chooser, Kwargs
from zentf._call.structure import Input, put_together, take_apart
from zentf._call.tracing import Trace, Tracer, dtype_of

_MOST_PLANS = 1024  # One for each set of shapes. To make one again takes no trace.
_PUBLIC: private.Conditions = ("", b"")

forked = False  # Whether this process is a copy of one in which TensorFlow had started.


def _note_fork() -> None:
    global forked
    forked = private_fault.cache_info().currsize > 0 or private.has_started()


os.register_at_fork(after_in_child=_note_fork)


def is_traced_or_taped() -> bool:
    return not tf.executing_eagerly() or (private_fault() is None and private.is_recording())


def current_conditions() -> private.Conditions | None:
    """None if the model itself must be called."""
    if tf.config.functions_run_eagerly() or tf.distribute.has_strategy():
        return None
    return _PUBLIC if private_fault() else private.conditions()


class Plan:
    """All that follows from the types and shapes of a call's inputs."""

    def __init__(self, trace: Trace, function: OrdinaryFunction, inputs: list[Input]) -> None:
        self._results, self._function = trace.results, function
        self.is_pure, self._shapes = function.is_pure, arguments.describe(inputs)
        self._leaves = trace.concrete.structured_outputs
        self._has_composites = any(
            map(private.is_composite, [*self._leaves, *(x.value for x in inputs)])
        )
        self._casts = [
            (index, np.dtype(spec.dtype.as_numpy_dtype), each.name)
            for index, (each, spec) in enumerate(zip(inputs, trace.specs, strict=True))
            if isinstance(spec, tf.TensorSpec) and not _is_of_type(each, spec.dtype)
        ]
        self._has_tensors = not all(isinstance(x.value, np.ndarray) for x in inputs)
        self.wants_tensors = self._has_tensors or not inputs
        self._direct = None if self._has_composites else function.direct
        if self._direct:
            dtypes = [spec.dtype for spec in trace.specs]
            self._description = self._direct.describe(dtypes, [x.value.shape for x in inputs])

    def cast(self, values: list[Any]) -> None:
        """Give each the type that the trace takes. `run` does this too."""
        for index, dtype, name in self._casts:
            if not (isinstance(values[index], np.ndarray) and values[index].dtype == dtype):
                values[index] = arguments.convert(values[index], dtype, name)

    def run(self, values: list[Any], as_tensors: bool) -> Any:
        if self._casts:
            self.cast(values)
        if self._direct:
            arrays = list(map(np.asarray, values)) if self._has_tensors else values
            if (results := self._direct.run(self._description, arrays)) is not None:
                finish = private.share if as_tensors else _unwrap_scalar
                return put_together(self._results, map(finish, results))
        try:
            results = self._run_in_tensorflow(values, as_tensors)
        except tf.errors.InvalidArgumentError as error:
            message = f"{error.message}\nThe inputs were {self._shapes}."
            raise type(error)(error.node_def, error.op, message) from None
        return put_together(self._results, iter(results) if as_tensors else map(to_numpy, results))

    def _run_in_tensorflow(self, values: list[Any], as_tensors: bool) -> Any:
        if not self._has_composites:
            return self._function.run(values, may_share=not as_tensors)
        flat = self._function.run(tf.nest.flatten(values, expand_composites=True), False)
        return tf.nest.pack_sequence_as(self._leaves, flat, expand_composites=True)


def to_numpy(value: Any) -> Any:
    return value.numpy() if isinstance(value, tf.Tensor) else value


def _unwrap_scalar(array: np.ndarray) -> Any:
    return array if array.ndim else array[()]


def _is_of_type(each: Input, dtype: tf.DType) -> bool:
    return bool(dtype_of(each) == dtype and getattr(each.value.dtype, "isnative", True))


class Planner:
    def __init__(self, choose: Chooser, precision: Mapping[str, str]) -> None:
        self.choose, self.tracer = choose, Tracer()
        self._precision = precision
        self._plans: dict[Any, Plan] = {}
        self._lock = threading.Lock()

    def plan(
        self, conditions: private.Conditions, args: Args, kwargs: Kwargs
    ) -> tuple[Plan, list[Any]]:
        """Return the plan and the values for it. May raise NeedsOriginal."""
        values: list[Any] = []
        key = conditions, take_apart(args, values), take_apart(kwargs, values) if kwargs else None
        if plan := self._plans.get(key):
            return plan, values

        source = self.choose(args, kwargs)
        inputs: list[Input] = []
        structure = take_apart(source.tidy(args, kwargs), inputs)
        trace = self.tracer.find(source, structure, inputs)
        plan = Plan(trace, self._function(trace, conditions), inputs)
        tidied = [each.value for each in inputs]
        if list(map(id, tidied)) == list(map(id, values)) and not any(
            map(private.is_composite, values)
        ):
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan, tidied

    def _function(self, trace: Trace, conditions: private.Conditions) -> OrdinaryFunction:
        with self._lock:
            if conditions not in trace.functions:
                is_ordinary = conditions is _PUBLIC or private.has_late_captures(trace.concrete)
                trace.functions[conditions] = (
                    OrdinaryFunction(trace.concrete)
                    if is_ordinary
                    else Function(trace.concrete, conditions, self._precision)
                )
            return trace.functions[conditions]  # type: ignore[no-any-return]
