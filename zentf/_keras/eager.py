"""An outermost `model(x)` in inference."""

import functools
import random
import types
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._call import private, sources
from zentf._call.tracing import NeedsOriginal
from zentf._keras import state
from zentf._keras.snapshot import Snapshot


def methods(keras: types.ModuleType) -> dict[str, Any]:
    original, layer_class = keras.Model.__call__, keras.layers.Layer
    try:
        is_nested = private.nesting_test(keras)
        is_nested()
    except (ImportError, AttributeError):
        return {}

    def source_of(model: Any) -> sources.Source:
        def trace(*args: Any, **kwargs: Any) -> Any:
            """A graph would not repeat what a call does in Python, so such a call is refused."""
            before, draws = Snapshot(model, layer_class, strict=True), _random_states()
            if before.has_iterators:
                raise NeedsOriginal
            try:
                result = original(model, *args, **kwargs)
            finally:
                has_effects = before.undo_users_changes() | _undo_draws(draws)
            # A graph would draw other numbers from TensorFlow's global seed.
            ops = tf.compat.v1.get_default_graph().get_operations()
            has_effects |= any(op.type.startswith("Random") for op in ops)
            if has_effects or any(map(private.has_call_losses, before.layers)):
                raise NeedsOriginal
            return result

        return sources.Source(
            trace, lambda: {"inputs": sources.keras_inputs(model)}, guesses_lengths=False
        )

    def fast_call(model: Any, args: Any, kwargs: Any) -> Any:
        conditions = state.conditions_for(model)
        if not conditions or is_nested():
            return _KERAS
        fast = state.fast_call(model, "call", layer_class, lambda: source_of(model))
        if fast is None:
            return _KERAS
        planned = fast.plan(conditions, args, kwargs)
        if planned is None:
            return fast.leave_to(lambda: original(model, *args, **kwargs))
        try:
            return planned[0].run(planned[1], as_tensors=True)
        except (ValueError, TypeError, tf.errors.OpError) as error:
            if isinstance(error, tf.errors.OpError) and not planned[0].is_pure:
                raise
            return _KERAS  # It words the error, or is more lenient.

    @functools.wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly() and _is_inference_on_arrays(args, kwargs):
            result = fast_call(self, args, kwargs)
            if result is not _KERAS:
                return result
        return original(self, *args, **kwargs)

    return {"__call__": call}


_KERAS = object()


def _is_inference_on_arrays(args: Any, kwargs: Any) -> bool:
    training = kwargs.get("training")
    if not (args and (training is None or training is False)):
        return False
    leaves = tf.nest.flatten(args)
    others = tf.nest.flatten(kwargs)
    return all(isinstance(x, np.ndarray | tf.Tensor) for x in leaves) and all(
        isinstance(x, np.ndarray | tf.Tensor | bool | int | float | str | None) for x in others
    )


def _random_states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _undo_draws(before: tuple[Any, Any]) -> bool:
    """Return whether Python's or NumPy's generator was drawn from."""
    python, numpy = _random_states()
    if python == before[0] and all(map(np.array_equal, numpy, before[1])):
        return False
    random.setstate(before[0])
    np.random.set_state(before[1])
    return True
