"""`predict` and `predict_on_batch`. Batches stay Keras's own: examples may affect each other."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._call import private, sources
from zentf._call.planner import Plan
from zentf._call.structure import put_together, take_apart
from zentf._call.tracing import NeedsOriginal
from zentf._keras import patch, state

_DEFAULT_BATCH = 32


def methods(keras: types.ModuleType) -> dict[str, Any]:
    ours = _Predictor(keras)
    return {
        name: _as_method(getattr(ours, name), getattr(keras.Model, name))
        for name in ("predict", "predict_on_batch", "make_predict_function")
    }


def _as_method(ours: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return ours(self, functools.partial(original, self, *args, **kwargs), *args, **kwargs)

    return method


class _Predictor:
    """Each method takes the model, Keras's own call with the same arguments, and those."""

    def __init__(self, keras: types.ModuleType) -> None:
        self._keras, self._is_legacy = keras, keras.__name__ == "tf_keras"
        self._predict = inspect.unwrap(keras.Model.predict)

    def predict(
        self,
        model: Any,
        original: Callable[[], Any],
        x: Any = None,
        batch_size: Any = None,
        verbose: Any = "auto",
        steps: Any = None,
        callbacks: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        size = _DEFAULT_BATCH if batch_size is None else batch_size
        is_usual = steps is None and not args and not kwargs and type(size) is int and size > 0
        arrays = self._arrays(x, cast=True) if is_usual else None
        found = self._find(model, "predict") if arrays else None
        if not arrays or not found:
            return original()
        (structure, leaves), (fast, conditions) = arrays, found
        starts = range(0, len(leaves[0]), size)
        plans = []
        for start in (starts[0], starts[-1]):
            batch = put_together(structure, (leaf[start : start + size] for leaf in leaves))
            if not (planned := fast.plan(conditions, (batch,), {})):
                return fast.leave_to(original)
            plans.append(planned[0])

        def run(start: int, as_tensors: bool) -> Any:
            plan: Plan = plans[start == starts[-1]]
            return plan.run([leaf[start : start + size] for leaf in leaves], as_tensors)

        try:
            plans[0].cast(leaves)
        except (TypeError, ValueError):
            return original()
        if callbacks is None and verbose == 0:
            return self._join([run(start, False) for start in starts])
        return self._join(self._run_with_callbacks(model, run, starts, verbose, callbacks))

    def _run_with_callbacks(
        self, model: Any, run: Callable[[int, bool], Any], starts: range, verbose: Any, given: Any
    ) -> list[Any]:
        keras, callbacks = self._keras, given
        if self._is_legacy and verbose == "auto":
            verbose = 1 if keras.utils.is_interactive_logging_enabled() else 2
        if not isinstance(given, keras.callbacks.CallbackList):
            callbacks = keras.callbacks.CallbackList(
                given,
                add_history=self._is_legacy,
                add_progbar=verbose != 0,
                model=model,
                verbose=verbose,
                epochs=1,
                steps=len(starts),
            )
        vars(model)["stop_predicting"] = False
        callbacks.on_predict_begin()
        batches = []
        for step, start in enumerate(starts):
            callbacks.on_predict_batch_begin(step)
            batches.append(run(start, bool(given)))
            callbacks.on_predict_batch_end(step, {"outputs": batches[-1]})
            if model.stop_predicting and not self._is_legacy:
                break
        callbacks.on_predict_end()
        return tf.nest.map_structure(lambda x: x.numpy(), batches) if given else batches

    def _join(self, batches: list[Any]) -> Any:
        def join(*parts: np.ndarray) -> Any:
            if all(part.shape[1:] == parts[0].shape[1:] for part in parts):
                return np.concatenate(parts)
            return private.join_ragged(self._predict, list(parts))

        return batches[0] if len(batches) == 1 else tf.nest.map_structure(join, *batches)

    def predict_on_batch(
        self, model: Any, original: Callable[[], Any], x: Any = None, *_: Any, **others: Any
    ) -> Any:
        arrays = None if _ or others else self._arrays(x, cast=self._is_legacy)
        if not arrays:
            return original()
        batch = (
            put_together(arrays[0], iter(arrays[1]))
            if self._is_legacy
            else tf.nest.map_structure(np.asarray, x)
        )
        return self._step(model, "predict_on_batch", batch, original, as_tensors=False)

    def make_predict_function(
        self, model: Any, original: Callable[[], Any], *_: Any, **__: Any
    ) -> Any:
        """Takes a model with `jit_compile` back from XLA also where it reads a dataset."""
        result, stock = original(), model.predict_function
        if not model.jit_compile or hasattr(stock, "stock"):
            return result

        def predict_function(data: Any) -> Any:
            if not (patch.is_patched() and tf.executing_eagerly() and _takes_one_step(model)):
                return stock(data)
            if not self._is_legacy:
                return self._step(model, "predict_step", data[0], lambda: stock(data), True)
            batch = next(data)
            again = lambda: stock(iter(tf.data.Dataset.from_tensors(batch)))  # noqa: E731
            return self._step(model, "predict_step", batch, again, True)

        predict_function.stock = stock  # type: ignore[attr-defined]
        model.predict_function = predict_function
        return result and predict_function

    def _step(
        self, model: Any, way: str, batch: Any, original: Callable[[], Any], as_tensors: bool
    ) -> Any:
        if not (found := self._find(model, way)):
            return original()
        if not (planned := found[0].plan(found[1], (batch,), {})):
            return found[0].leave_to(original)
        try:
            planned[0].cast(planned[1])
        except (TypeError, ValueError):
            return original()
        return planned[0].run(planned[1], as_tensors)

    def _find(self, model: Any, way: str) -> tuple[state.FastCall, Any] | None:
        base, conditions = self._keras.Model, state.conditions_for(model)
        function = getattr(model.predict_function, "stock", model.predict_function)
        made_by = getattr(getattr(function, "python_function", function), "__module__", None)
        if not (
            conditions
            and type(model).make_predict_function is base.make_predict_function
            and (function is None or made_by == self._predict.__module__)
            and model.distribute_strategy is tf.distribute.get_strategy()
            and _takes_one_step(model)
        ):
            return None
        layer_class = self._keras.layers.Layer
        model.make_predict_function()  # To drop that function is Keras's way to trace again.
        source = functools.partial(self._source, model, way)
        fast = state.fast_call(model, way, layer_class, source, model.predict_function)
        return (fast, conditions) if fast else None

    def _source(self, model: Any, way: str) -> sources.Source:
        def step(x: Any) -> Any:
            is_packed = way == "predict_step" or (way == "predict" and not isinstance(x, tuple))
            result = model.predict_step(x if is_packed else (x,))
            if not all(isinstance(y, tf.Tensor) and y.shape.rank for y in tf.nest.flatten(result)):
                raise NeedsOriginal  # Keras has ways of its own to join those.
            return result

        def declare() -> dict[str, Any]:
            is_own = getattr(model.predict_step, "__func__", None) is self._keras.Model.predict_step
            return {"x": sources.keras_inputs(model) if is_own and way != "predict_step" else None}

        return sources.Source(step, declare, guesses_lengths=False)

    def _arrays(self, x: Any, cast: bool) -> tuple[Any, list[np.ndarray]] | None:
        """The structure and the arrays of `x`, as tf.data would have them. None for other data."""
        floatx = self._keras.backend.floatx()

        def clean(value: Any) -> Any:
            if type(value) in (list, tuple):
                return tuple(map(clean, value))
            if type(value) is dict:
                return {key: clean(item) for key, item in value.items()}
            is_table = type(value).__name__ == "DataFrame" and hasattr(value, "to_numpy")
            if not (is_table or isinstance(value, np.ndarray | tf.Tensor)):
                raise TypeError
            array = np.asarray(value)
            if array.dtype.kind not in "biuf" or array.ndim == 0:
                raise TypeError
            return array.astype(floatx, copy=False) if cast and array.dtype.kind == "f" else array

        leaves: list[np.ndarray] = []
        try:
            structure = take_apart(clean(x), leaves) if tf.executing_eagerly() else None
        except TypeError:
            return None
        lengths = set(map(len, leaves))
        return (structure, leaves) if len(lengths) == 1 and lengths != {0} else None


def _takes_one_step(model: Any) -> bool:
    steps = model.steps_per_execution
    return steps is None or int(steps) == 1
