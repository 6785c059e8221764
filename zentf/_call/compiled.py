"""What zentf.compile returns."""

import functools
import inspect
import os
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from zentf import _arrays, _fallbacks, _precision
from zentf._calibration import calibration
from zentf._calibration.calibration import Calibration, Calls
from zentf._call import arguments, pickling, planner, private, private_keras, sources
from zentf._call.structure import Input, put_together
from zentf._failure import Failure
from zentf._fallbacks import NeedsOriginal
from zentf._saved import faults, loading


class Compiled:
    """Is called as the model is. See zentf.compile."""

    _model: Any
    _examples: Calls | None

    def __init__(
        self, model: Any, precision: dict[str, str], examples: Calls | None = None
    ) -> None:
        """`examples` are those for calibration, which waits for `calibrate` or the first call."""
        self._path, self._is_in_class = None, False
        if isinstance(model, Compiled):
            examples = examples or (
                model._examples if precision.get("activations", "int8") == "int8" else None
            )
            self._path, model, precision = model._path, model._model, model._precision | precision
        elif isinstance(model, str | os.PathLike):
            self._path = Path(model).absolute()
            model = _load(Path(model))
        if inspect.isroutine(model) or hasattr(model, "python_function"):
            functools.update_wrapper(self, model, updated=())
        self._model, self._precision, self._examples = model, precision, examples
        if examples:
            _precision.check_for_calibration(precision)
        self._lock = threading.RLock()
        self._kept_alive = sources.variables_of(model), private.method_behind(model)
        self._start()

    def _start(self) -> None:
        subject = f"zentf.compile({self._path or sources.name_of(self._model)})"
        self._planner = planner.Planner(subject, sources.chooser_for(self._model), self._precision)

    def calibrate(self) -> Calibration | None:
        """Return the ranges, which are measured only once. None if there are no examples."""
        with self._lock:
            current = self._planner
            if self._examples and current.calibration is None:
                current.calibration = calibration.calibrate(current, self._examples)
            return current.calibration

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if planner.forked:
            raise RuntimeError(
                "This process was forked after TensorFlow had started, and lacks its threads. "
                "Start workers with the 'spawn' method, and pickle the compiled model for them."
            )
        if not tf.executing_eagerly():
            return self._planner.choose(args, kwargs).call(*args, **kwargs)
        if planner.is_taped():
            _fallbacks.note(self._planner.subject, "the original is called: a tape is recording")
            return self._planner.choose(args, kwargs).call(*args, **kwargs)
        try:
            plan, values = self._plan(args, kwargs)
        except NeedsOriginal as reason:
            _fallbacks.note(self._planner.subject, f"the original is called: {reason}")
        else:
            return plan.run(values, plan.wants_tensors)
        return self._call_original(args, kwargs)

    def _forget_calibration(self) -> None:
        with self._lock:
            if had_examples := self._examples is not None:
                self._start()  # First, so that no other thread takes the old plans unchecked.
                self._examples = None
        if had_examples:
            warnings.warn(
                f"{self._planner.subject}: its weights have changed since the calibration, so it "
                "now takes its ranges from each call, which is slower. Compile it again to "
                "calibrate the new weights",
                stacklevel=4,
            )

    def _plan(self, args: sources.Args, kwargs: sources.Kwargs) -> tuple[planner.Plan, list[Any]]:
        if private_keras.alters_calls():
            raise NeedsOriginal("a Keras scope or a training call around it alters its layers")
        conditions = planner.current_conditions()
        found = self._examples and (self._planner.calibration or self.calibrate())
        if found and not found.weights.are_unchanged():
            self._forget_calibration()
        plan, values = self._planner.plan(conditions, args, kwargs)
        if not plan.trace.derived.holds():
            self._start()
            self.calibrate()
            plan, values = self._planner.plan(conditions, args, kwargs)
            plan.trace.derived.accept_changes()  # A layer may write to itself in its own call.
        return plan, values

    def _call_original(self, args: sources.Args, kwargs: sources.Kwargs) -> Any:
        source = self._planner.choose(args, kwargs)
        structure, inputs = source.take_apart(args, kwargs)
        args, kwargs = put_together(structure, map(_as_tensor, inputs))
        try:
            result = source.call(*args, **kwargs)
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            if fault := next(filter(None, map(arguments.misfit, inputs)), None):
                raise ValueError(fault) from error
            raise
        if inputs and all(isinstance(each.value, np.ndarray) for each in inputs):
            return tf.nest.map_structure(planner.to_numpy, result)
        return result

    def original(self) -> tuple[Any, dict[str, str]]:
        """Return the model, and the precision that was asked for."""
        return self._model, self._precision

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_in_class = True

    def __get__(self, instance: Any, owner: type | None = None) -> "Compiled":
        """As a method it is compiled for each instance, which then keeps it."""
        if instance is None or not (self._is_in_class and hasattr(self._model, "__get__")):
            return self
        methods = vars(instance).setdefault("_zentf_methods", _Methods())
        if methods.owner is not instance:  # A copy of an instance has its attributes.
            methods = vars(instance)["_zentf_methods"] = _Methods(instance)
        if self not in methods.bound:
            bound = self._model.__get__(instance, owner)
            methods.bound[self] = Compiled(bound, self._precision, self._examples)
        return methods.bound[self]  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        model = self._path or pickling.portable(self._model)
        return Compiled, (model, self._precision, self._examples)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._precision.items())
        return f"zentf.compile({self._path or self._model!r}{options})"


class _Methods:
    """The compiled methods of one instance. They are not pickled with it."""

    def __init__(self, owner: Any = None) -> None:
        self.owner = owner
        self.bound: dict[Compiled, Compiled] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


def _load(path: Path) -> Any:
    if fault := faults.model_fault(path):
        raise (Failure if path.exists() else FileNotFoundError)(f"{path}: {fault}")
    if faults.is_exported(path):
        raise Failure(f"{path}: it is an exported model, which zentf.load opens")
    return loading.load(path)


def _as_tensor(each: Input) -> Any:
    value = each.value
    if each.declared is not None and each.declared.dtype not in (tf.string, value.dtype):
        value = _arrays.convert(value, np.dtype(each.declared.dtype.as_numpy_dtype), each.name)
    return tf.constant(value) if isinstance(value, np.ndarray) else value
