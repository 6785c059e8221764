"""The kinds of model that can be compiled, behind one interface."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from zentf._call import arguments, private

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    call: Callable[..., Any]
    # What is declared of each parameter, in their order: a nest of specs, or None.
    declare: Callable[[], Mapping[str, Any]]
    is_traced: bool = False  # It is a graph already, and takes what it declares.
    opens_sizes: bool = True  # It may be traced for sizes that are not known.
    guesses_lengths: bool = True  # Also for lengths that have not yet been seen to vary.
    is_built: Callable[[], bool] = lambda: True

    def tidy(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        declared = self.declare()
        names = [*declared, *(f"argument {i}" for i in range(len(declared), len(args)))]
        return (
            tuple(
                arguments.tidy(value, declared.get(name), name, name == names[0])
                for name, value in zip(names, args, strict=False)
            ),
            {
                k: arguments.tidy(v, declared.get(k), k, not args and k == next(iter(kwargs)))
                for k, v in kwargs.items()
            },
        )


# A SavedModel has several functions, and the way it is called says which is meant.
Chooser = Callable[[Args, Kwargs], Source]


def chooser_for(model: Any) -> Chooser:
    if hasattr(model, "signatures") and not is_keras_layer(model):
        return _from_saved_model(model)
    source = _source_of(model)
    return lambda args, kwargs: source


def is_keras_layer(model: Any) -> bool:
    loaded = (sys.modules.get(name) for name in ("keras", "tf_keras"))
    return any(keras and isinstance(model, keras.layers.Layer) for keras in loaded)


def variables_of(model: Any) -> list[tf.Variable]:
    """Those of a function from a SavedModel, which would else go when that is dropped."""
    is_concrete = isinstance(model, tf.types.experimental.ConcreteFunction)
    traces = [model] if is_concrete else getattr(model, "concrete_functions", ())
    return [variable for trace in traces for variable in private.live_variables(trace)]


def keras_inputs(model: Any) -> Any:
    """The specs of a functional or sequential model's inputs, and else None."""
    if not (inputs := getattr(model, "inputs", None)):
        return None
    is_sequential = any(kind.__name__ == "Sequential" for kind in type(model).__mro__)
    nest = inputs[0] if is_sequential and len(inputs) == 1 else model.input
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), nest)


def _source_of(model: Any) -> Source:
    if is_keras_layer(model):
        return _from_keras(model)
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        return _from_concrete(model)
    if not callable(model) or isinstance(model, type):
        raise TypeError(
            "zentf.compile takes a Keras model, a function, a SavedModel or the path of one, "
            f"and not {type(model).__name__}"
        )
    if traces := getattr(model, "concrete_functions", None):
        return _from_restored(model, traces)
    names = _parameter_names(model)
    if specs := getattr(model, "input_signature", None):
        names = names or [f"argument {i}" for i in range(len(specs))]
        declared = dict.fromkeys(names) | _spread(names, specs)
        return Source(model, lambda: declared, is_traced=True)
    return Source(model, lambda: dict.fromkeys(names))


def _from_keras(model: Any) -> Source:
    keras = sys.modules.get("keras")
    if keras and isinstance(model, keras.layers.Layer) and keras.backend.backend() != "tensorflow":
        raise TypeError(f"zentf needs Keras on TensorFlow, and not {keras.backend.backend()}")
    names = _parameter_names(model.call)

    def call(*args: Any, **kwargs: Any) -> Any:
        mode = {} if "training" in names[: len(args)] else {"training": False}
        return model(*args, **mode | kwargs)

    return Source(
        call,
        lambda: {"inputs": keras_inputs(model)},
        is_built=lambda: bool(model.built),
    )


def _from_concrete(function: Any) -> Source:
    if function.structured_input_signature is None:
        return Source(function, dict, opens_sizes=False)
    specs, named = function.structured_input_signature
    if specs:
        declared = _spread(_parameter_names(function), specs) | named
        return Source(function, lambda: declared, is_traced=True)
    declared = dict(sorted(named.items()))

    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(declared, args, strict=False)) | kwargs
        wanted = [name for name, spec in declared.items() if isinstance(spec, tf.TypeSpec)]
        if len(args) > len(declared) or not set(wanted) <= given.keys() <= declared.keys():
            got = [*given, *["another"] * (len(args) - len(declared))]
            raise TypeError(f"The model's inputs are {wanted}, but it was given {got}")
        return function(**given)

    return Source(call, lambda: declared, is_traced=True)


def _from_restored(function: Any, traces: list[Any]) -> Source:
    names = _parameter_names(function)
    signatures = [trace.structured_input_signature for trace in traces]
    options = [_spread(names, specs) | named for specs, named in signatures]
    only_specs = [
        [spec for spec in tf.nest.flatten(each) if isinstance(spec, tf.TypeSpec)]
        for each in options
    ]
    if all(each == only_specs[0] for each in only_specs):
        return Source(function, lambda: options[0], is_traced=True)
    # With an open size, it would choose any of its traces.
    return Source(function, lambda: dict.fromkeys(names), opens_sizes=False)


def _from_saved_model(loaded: Any) -> Chooser:
    signatures = dict(loaded.signatures)
    signature = signatures.get("serving_default")
    if signature is None and len(signatures) == 1:
        [signature] = signatures.values()
    function = loaded.__call__ if callable(loaded) else getattr(loaded, "serve", signature)
    if function is None:
        raise ValueError(
            "The SavedModel is not callable, and has no `serve` and no default signature. "
            f"Compile one of its functions, or one of its signatures: {sorted(signatures)}"
        )
    positional = _source_of(function)
    by_name = positional if signature is None else _source_of(signature)
    names = by_name.declare().keys()
    prefers_names = not callable(loaded)
    return lambda args, kwargs: (
        by_name if not args and (prefers_names or kwargs.keys() == names) else positional
    )


def _parameter_names(function: Any) -> list[str]:
    try:
        signature = getattr(function, "function_type", None) or inspect.signature(function)
    except ValueError:
        return []
    named = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [name for name, each in signature.parameters.items() if each.kind in named]


def _spread(names: list[str], specs: Any) -> dict[str, Any]:
    names = names + [f"argument {i}" for i in range(len(names), len(specs))]
    return dict(zip(names, specs, strict=False))
