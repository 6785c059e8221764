"""The original's Python parameters, as the file describes them; see docs/export-format.md."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from zentf._call import private_keras, sources
from zentf._call.sources import Source
from zentf._exported import nests

Named = list[tuple[str, nests.Nest]]


def defaults_of(model: Any, source: Source) -> dict[str, Any]:
    """Return what the original uses for each parameter that a call leaves out."""
    if private_keras.is_layer(model):
        return _python_defaults(model.call) | {"training": False}
    if isinstance(source.call, tf.types.experimental.ConcreteFunction):  # It has them built in.
        return {
            name: nest for name, nest in source.declare().items() if not sources.has_specs(nest)
        }
    spec = getattr(source.call, "function_spec", None)  # Of a tf.function.
    return _python_defaults(source.call) if spec is None else dict(spec.default_values)


def describe(model: Any, source: Source, args: Sequence[Any]) -> tuple[Named, Named]:
    """Return the parameters and the options. `args` has a Slot in place of each tensor."""
    is_layer = private_keras.is_layer(model)
    names = sources.parameter_names(model.call) if is_layer else [*source.declare()]
    names += [f"argument {i}" for i in range(len(names), len(args))]
    given = dict(zip(names, map(nests.describe, args), strict=False))
    options = []
    for name, default in defaults_of(model, source).items():
        with contextlib.suppress(TypeError):  # A call cannot state such a default, but has it.
            nest = nests.describe(default)
            if given.get(name, nest) == nest:
                options.append((name, nest))
    if is_layer and "training" in dict(options):
        options.append(("training", nests.describe(None)))  # Keras takes that for False.
    return list(given.items()), options


def _python_defaults(function: Any) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # It is built into Python.
        return {}
    return {
        name: each.default for name, each in parameters.items() if each.default is not each.empty
    }
