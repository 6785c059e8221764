"""Every private interface of TensorFlow and Keras that a compiled call uses.

Each is looked up when it is used, so that a release without one fails the proof, not the import.
"""

import contextlib
import ctypes
import functools
import importlib
import inspect
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# The device asked for, and the settings of Grappler and the runtime.
Conditions = tuple[str, bytes]

_HANDLE = re.compile(
    r'name="([A-Za-z0-9][\w./-]*)", device="[^"]*", container="([\w./-]*)"', re.ASCII
)
_ARRAY_DATA = object.__basicsize__  # PyArrayObject.data is the first field after the header.
_word_at = ctypes.c_size_t.from_address


class _Modules:
    def __getattr__(self, name: str) -> types.ModuleType:
        package = "" if name == "pywrap_tfe" else "eager." if name in _EAGER else "framework."
        module = importlib.import_module(f"tensorflow.python.{package}{name}")
        setattr(self, name, module)
        return module


_EAGER = ("context", "core", "def_function")
_tf = _Modules()


def has_started() -> bool:
    """Whether TensorFlow has made its threads."""
    context = _tf.context.context_safe()
    return context is not None and context._context_handle is not None


def is_recording() -> bool:
    """Whether a tape is watching this thread."""
    return not _tf.pywrap_tfe.TFE_Py_TapeSetIsEmpty()


def conditions() -> Conditions | None:
    """None if ops are run asynchronously or are being observed."""
    context = _tf.context.context()
    local = context._thread_local_data
    executor = local.executor
    if local.op_callbacks or (executor.is_async() if executor else context._default_is_async):
        return None
    return local.device_name, context.function_call_options.config_proto_serialized


def add_function(definition: Any) -> None:
    _tf.context.context().add_function_def(definition)


def remove_function(name: str) -> None:
    _tf.context.context().remove_function(name)


def execute(
    device: str, op: str, inputs: Sequence[Any], attributes: tuple[Any, ...], outputs: int
) -> list[tf.Tensor]:
    handle = _tf.context.context()._handle
    try:
        return _tf.pywrap_tfe.TFE_Py_Execute(handle, device, op, inputs, attributes, outputs) or []
    except _tf.core._NotOkStatusException as error:
        raise _tf.core._status_to_exception(error) from None


@contextlib.contextmanager
def tracing_apart() -> Iterator[None]:
    """In this block, on this thread, a tf.function without a signature is traced as a copy.

    It would else keep a trace for open sizes, use it for its later calls, and save it.
    """
    kind, thread, copies = _tf.def_function.Function, threading.get_ident(), {}
    original = kind.__call__

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.get_ident() == thread and not tf.executing_eagerly()
        if is_ours and type(function) is kind and function.input_signature is None:
            if function not in copies:
                copies[function] = function._clone(function.python_function)
            function = copies[function]
        return original(function, *args, **kwargs)

    kind.__call__ = call
    try:
        yield
    finally:
        kind.__call__ = original


def method_behind(function: Any) -> tuple[Any, str] | None:
    """The instance and the name of a tf.function that is a method, and holds that weakly."""
    inner = inspect.unwrap(getattr(function, "python_function", function), stop=inspect.ismethod)
    owner = getattr(getattr(inner, "__self__", None), "target", None)
    return None if owner is None else (owner, inner.__name__)


def recipe_of(function: Any) -> tuple[Any, ...]:
    """How to make a tf.function again, without its traces, in the form of `__reduce__`."""
    options = {"input_signature": function.input_signature, "jit_compile": function._jit_compile}
    return functools.partial(tf.function, **options), (function.python_function,)


def is_stateful(op: str) -> bool:
    definition = _tf.op_def_registry.get(op)
    return bool(definition and definition.is_stateful)


def is_composite(value: Any) -> bool:
    return isinstance(value, tf.__internal__.CompositeTensor) and not isinstance(value, tf.Variable)


def has_late_captures(concrete: Any) -> bool:
    """Whether it looks up some of its inputs anew at each call, as for mirrored variables."""
    return bool(concrete.graph.deferred_external_captures)


def live_variables(concrete: Any) -> list[tf.Variable]:
    """Those of a dropped SavedModel live on in their handles, but would stop it being traced."""
    graph = concrete.graph
    if hasattr(graph, "_weak_variables"):
        graph._weak_variables = [each for each in graph._weak_variables if each() is not None]
    return list(graph.variables)


def name_of(handle: tf.Tensor) -> tuple[str, str, Any] | None:
    """A variable's shared name, container, and type with shape. None for other resources."""
    text, data = repr(handle), getattr(handle, "_handle_data", None)
    found = _HANDLE.search(text)
    if not (found and '"tensorflow::Var"' in text and data and len(data.shape_and_type) == 1):
        return None
    return found[1], found[2], data.shape_and_type[0]


def share(array: np.ndarray) -> tf.Tensor:
    """A tensor on the array's own memory if that is aligned to 64 bytes, and else on a copy."""
    return _tf.ops.EagerTensor(array, "", None)


def addresses(arrays: Sequence[np.ndarray]) -> list[int]:
    """Five times as fast as `array.ctypes.data`."""
    return [_word_at(id(array) + _ARRAY_DATA).value for array in arrays]


def mask_of(tensor: tf.Tensor) -> Any:
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: tf.Tensor, mask: tf.Tensor) -> None:
    tensor._keras_mask = mask


def nesting_test(keras: types.ModuleType) -> Callable[[], bool]:
    """Return a function that tells whether a layer's call, or a scope that alters one, is open."""
    if keras.__name__ == "tf_keras":
        utilities = importlib.import_module("tf_keras.src.engine.base_layer_utils")
        backend = importlib.import_module("tf_keras.src.backend")
        return lambda: utilities.call_context().in_call or backend.global_learning_phase_is_set()
    get = importlib.import_module("keras.src.backend.common.global_state").get_global_attribute
    scopes = ("current_call_ctx", "stateless_scope", "symbolic_scope", "autocast_scope")
    return lambda: any(get(scope) is not None for scope in scopes)


def layers_of(model: Any) -> list[Any]:
    return list(getattr(model, "_flatten_layers", list)())


def has_call_losses(layer: Any) -> bool:
    """Whether its last call added a loss."""
    return bool(layer._eager_losses if hasattr(layer, "_eager_losses") else layer._losses)


def join_ragged(predict: Callable[..., Any], batches: list[np.ndarray]) -> Any:
    """Join batches of unequal shapes, as the module of this `predict` does."""
    return sys.modules[predict.__module__].potentially_ragged_concat(
        list(map(tf.constant, batches))
    )
