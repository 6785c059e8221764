"""Every private interface of TensorFlow that a compiled call or an export uses.

Each is looked up when it is used, so that a release without one fails the proof, not the import.
"""

import functools
import importlib
import inspect
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# The device asked for, and the settings of Grappler and the runtime.
Conditions = tuple[str, bytes]

_HANDLE = re.compile(
    r'name="([A-Za-z0-9][\w./-]*)", device="[^"]*", container="([\w./-]*)"', re.ASCII
)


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


def function_call() -> Callable[..., Any]:
    """The method that every call of a tf.function goes through."""
    return _tf.def_function.Function.__call__  # type: ignore[no-any-return]


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Convert the function, and all that it calls, as tf.function does by default."""
    context = importlib.import_module("tensorflow.python.autograph.core.ag_ctx")
    enabled = context.ControlStatusCtx(context.Status.ENABLED)
    convert = _autograph().convert(recursive=True, user_requested=False, conversion_ctx=enabled)
    return convert(functools.partial(function))  # type: ignore[no-any-return]


def autograph_conversion() -> Callable[..., Any]:
    """The function that converts another's source, and caches the result."""
    return _autograph()._convert_actual  # type: ignore[no-any-return]


@functools.cache
def spare_tf_keras_from_autograph() -> None:
    """Later releases have this rule. TensorFlow 2.16 would run copies of tf-keras's code."""
    config = importlib.import_module("tensorflow.python.autograph.core.config")
    if not any(rule.matches("tf_keras") for rule in config.CONVERSION_RULES):
        vars(config)["CONVERSION_RULES"] += (config.DoNotConvert("tf_keras"),)


def _autograph() -> types.ModuleType:
    return importlib.import_module("tensorflow.python.autograph.impl.api")


def unconverted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Spare a function of ours from AutoGraph, which stays on for tf-keras's layers inside it."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def untraced_copy(function: Any) -> Any:
    """A tf.function with the same code and options, and none of its traces."""
    return function._clone(function.python_function)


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


def variable_type(handle: tf.Tensor) -> tf.DType | None:
    """None for other resources."""
    data = getattr(handle, "_handle_data", None)
    is_variable = '"tensorflow::Var"' in repr(handle) and data and len(data.shape_and_type) == 1
    return tf.as_dtype(data.shape_and_type[0].dtype) if is_variable and data else None


def run_grappler(
    graph: Any, fetches: Sequence[str], passes: Sequence[str], lowers_control_flow: bool = True
) -> Any:
    """Return the GraphDef after these passes of Grappler, and no others."""
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(passes)
    options.min_graph_nodes, options.use_plugin_optimizers = -1, options.OFF
    options.fail_on_optimizer_errors = True
    if not lowers_control_flow:  # That executor has no Switch and Merge.
        config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
    whole = tf.compat.v1.MetaGraphDef(graph_def=graph)
    whole.collection_def["train_op"].node_list.value.extend(fetches)
    optimizer = importlib.import_module("tensorflow.python.grappler.tf_optimizer")
    return optimizer.OptimizeGraph(config, whole)
