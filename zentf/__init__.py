"""A TensorFlow plugin that runs ordinary models faster on AMD CPUs.

TensorFlow finds the plugin by itself. This package makes calls cheaper too, exports models that run
without TensorFlow, serves torch.compile and ONNX Runtime, and reports on the plugin. Importing it
imports no framework and patches nothing.
"""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from zentf import _library, _precision

if TYPE_CHECKING:
    from zentf._calibration.calibration import Calls
    from zentf._exported.loaded import Loaded

__all__ = [
    "__config__",
    "__version__",
    "compile",
    "explain",
    "export",
    "kernel_calls",
    "library_path",
    "load",
    "onnx_session",
    "patch_keras",
    "show_config",
    "unpatch_keras",
]

__version__: str
__config__: str

_AS_DECORATOR = object()


def compile(
    model: Any = _AS_DECORATOR,
    *,
    weights: str | None = None,
    activations: str | None = None,
    calibration: Iterable[Any] | None = None,
) -> Callable[..., Any]:
    """Return a function that is called as `model` is, at a fraction of the cost.

    `model` is a Keras model, a function of tensors, a tf.function, a loaded SavedModel, one of its
    functions or signatures, or the path of a saved model. NumPy in gives NumPy out, and tensors
    give tensors. Updates of the weights are followed; Python state is frozen, as by tf.function.

    A torch.nn.Module, or one of its methods, is given to `torch.compile(model, backend="zentf")`.
    So is any function, if PyTorch is imported and TensorFlow is not installed.

    `weights` is "float32", "bf16", "float16", "int8" or "int4", and `activations` is "float32",
    "bf16", "int16" or "int8". The defaults come from ZENTF_WEIGHTS and ZENTF_ACTIVATIONS.

    `calibration` is a list of example calls, each an input or a tuple of arguments. With "int8" it
    fixes the ranges of a convolutional network's tensors, so that bytes pass between its layers.
    """
    precision = _precision.checked(weights=weights, activations=activations)
    if _is_for_pytorch(model):
        from zentf._torch.backend import compiler

        decorator = compiler(precision, calibration)
        return decorator if model is _AS_DECORATOR else decorator(model)
    from zentf._call.compiled import Compiled

    examples = _calls(calibration)
    if model is _AS_DECORATOR:  # What it decorates may not be ready to be called yet.
        return functools.partial(Compiled, precision=precision, examples=examples)
    compiled = Compiled(model, precision, examples)
    compiled.calibrate()
    return compiled


def export(
    model: Any,
    path: str | os.PathLike[str],
    *examples: Any,
    weights: str | None = None,
    activations: str | None = None,
    calibration: Iterable[Any] | None = None,
) -> None:
    """Write `model` to a file that `zentf.load` runs without TensorFlow.

    `model`, the precisions and `calibration` are those that `compile` takes. `examples` are the
    arguments of one call, as arrays or tf.TensorSpecs. A model that declares its inputs needs none.
    Sizes stay open wherever the model allows. Raises ValueError if the model has an op that we
    lack.
    """
    precision = _precision.checked(weights=weights, activations=activations)
    from zentf._exported.export import export

    export(model, path, examples, precision, calibration=_calls(calibration))


def load(path: str | os.PathLike[str]) -> "Loaded":
    """Return the model that `export` wrote. It is called as the compiled model is, on NumPy arrays.

    It needs only NumPy. Raises ValueError if the file is damaged, cut short or too new.
    """
    from zentf._exported.loaded import Loaded

    return Loaded(path)


def onnx_session(
    model: str | os.PathLike[str] | bytes,
    session_options: Any = None,
    *,
    weights: str | None = None,
    activations: str | None = None,
) -> Any:
    """Return an onnxruntime.InferenceSession that has our execution provider first.

    `model` is a path or the bytes of a file. `session_options` is an onnxruntime.SessionOptions,
    to which the provider is added. The precisions are those that `compile` takes.
    """
    precision = _precision.checked(weights=weights, activations=activations)
    from zentf._onnx import session

    return session(model, session_options, precision)


def _calls(calibration: Iterable[Any] | None) -> "Calls | None":
    from zentf._calibration.calibration import as_calls

    return None if calibration is None else as_calls(calibration)


def _is_for_pytorch(model: Any) -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    is_module = isinstance(getattr(model, "__self__", model), torch.nn.Module)
    return is_module or not ("tensorflow" in sys.modules or importlib.util.find_spec("tensorflow"))


def explain(function: Callable[..., Any], /, *inputs: Any, **options: Any) -> dict[str, Any]:
    """Print what the plugin takes of `function(*inputs, **options)`, what it leaves and why.

    The function may be any callable that runs graphs, and is called up to 14 times. The result
    holds what `zentf explain --json` prints.
    """
    from zentf._explain import examine

    report = examine(function, inputs, options)
    print(report, end="")
    return report


def patch_keras() -> None:
    """Make `predict`, `predict_on_batch` and `model(x)` take the compiled call.

    `model(x)` does so only if the model holds nothing but the code of Keras and its libraries.
    It covers Keras 3 and tf-keras, whether they are imported before or after it.
    """
    from zentf._keras import patch

    patch.patch()


def unpatch_keras() -> None:
    """Undo `patch_keras`."""
    from zentf._keras import patch

    patch.unpatch()


def library_path() -> str:
    """Return the path of the plugin's file, for C++ and Java programs to load."""
    return str(_library.find())


def kernel_calls() -> dict[str, int]:
    """Return how often each of our ops has run in this process."""
    return _library.kernel_calls()


def show_config() -> str:
    """Return a description of the plugin and of the kernels that it chose for this CPU."""
    return (
        f"zentf Version: {_library.text('version')}\n"
        f"Library: {library_path()}\n"
        f"CPU: {_library.text('cpu_name')}\n"
        f"Instruction set: {_library.text('isa')}\n"
    )


def __getattr__(name: str) -> str:
    # These come from the library, which an import alone should not load.
    if name == "__version__":
        return _library.text("version")
    if name == "__config__":
        return show_config()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
