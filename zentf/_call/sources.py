"""The kinds of model that can be compiled, behind one interface."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from zentf._call import arguments, private, private_keras
from zentf._call.audit import Audit
from zentf._call.libraries import is_library
from zentf._call.observer import Observer
from zentf._call.structure import Input, Structure, put_together, take_apart

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    call: Callable[..., Any]
    # What is declared of each parameter, in their order: a nest of specs, or None.
    declare: Callable[[], Mapping[str, Any]]
    is_eager: bool = False  # Its own call is no graph, and so meets none of Grappler's rewrites.
    is_traced: bool = False  # It is a graph already, and takes what it declares.
    opens_sizes: bool = True  # It may be traced for sizes that are not known.
    narrows: bool = True  # An undeclared 64-bit input may get 32 bits, if it fails with 64.
    call_with_open_sizes: Callable[..., Any] | None = None  # If `call` must not see those.
    # The shapes of its usual inputs, by name and in order, where it does not insist on them.
    usual_shapes: Callable[[], Mapping[str, tf.TensorShape]] = dict
    has_users_code: Callable[[], bool] = lambda: True
    is_built: Callable[[], bool] = lambda: True
    observe: Callable[[Observer], None] = lambda observer: None  # It may add handlers.

    def take_apart(self, args: Args, kwargs: Kwargs) -> tuple[Structure, list[Input]]:
        inputs: list[Input] = []
        structure = take_apart(self._tidy(args, kwargs), inputs)
        shapes = self.usual_shapes()
        for each, by_position in zip(
            inputs, [*shapes.values(), *[None] * len(inputs)], strict=False
        ):
            each.usual_shape = shapes.get(each.name, by_position)
        return structure, inputs

    def call_once(self, structure: Structure, inputs: list[Input]) -> None:
        """For a model that makes its variables at its first call."""
        args, kwargs = put_together(structure, (tf.constant(x.value) for x in inputs))
        self.call(*args, **kwargs)

    def _tidy(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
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
    positional, *others = ways_to_call(model)
    if not others:
        return lambda args, kwargs: positional
    [by_name], prefers_names = others, not callable(model)
    names = by_name.declare().keys()
    return lambda args, kwargs: (
        by_name if not args and (prefers_names or kwargs.keys() == names) else positional
    )


def ways_to_call(model: Any) -> list[Source]:
    """Return the model's source, and then that of a SavedModel's signature, if that is another."""
    if hasattr(model, "signatures") and not private_keras.is_layer(model):
        return _from_saved_model(model)
    return [_source_of(model)]


def name_of(model: Any) -> str:
    """For messages."""
    if private_keras.is_layer(model):
        return f"{type(model).__name__} '{model.name}'"
    return str(getattr(model, "__qualname__", type(model).__name__))


def variables_of(model: Any) -> list[tf.Variable]:
    """Those of a function from a SavedModel, which would else go when that is dropped."""
    is_concrete = isinstance(model, tf.types.experimental.ConcreteFunction)
    traces = [model] if is_concrete else getattr(model, "concrete_functions", ())
    return [variable for trace in traces for variable in private.live_variables(trace)]


def keras_inputs(model: Any) -> Any:
    """The specs of a functional or sequential model's inputs, and else None."""
    kinds = {kind.__name__ for kind in type(model).__mro__ if is_library(kind.__module__)}
    if not (kinds & {"Functional", "Sequential"} and (inputs := getattr(model, "inputs", None))):
        return None
    nest = inputs[0] if "Sequential" in kinds and len(inputs) == 1 else model.input
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), nest)


def usual_inputs(model: Any) -> Any:
    """The specs of a functional model's inputs, or the signature of a Transformers model."""
    specs = keras_inputs(model)
    if specs is None and type(model).__module__.startswith("transformers."):
        with contextlib.suppress(NotImplementedError):  # It cannot infer every model's.
            specs = getattr(model, "input_signature", None)
    return specs


def usual_shapes(model: Any) -> dict[str, tf.TensorShape]:
    specs = usual_inputs(model)
    if isinstance(specs, Mapping) and not any(map(tf.nest.is_nested, specs.values())):
        return {name: spec.shape for name, spec in specs.items()}
    return {} if specs is None else {spec.name: spec.shape for spec in tf.nest.flatten(specs)}


def _source_of(model: Any) -> Source:
    if private_keras.is_layer(model):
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
    names = parameter_names(model)
    if specs := getattr(model, "input_signature", None):
        names = names or [f"argument {i}" for i in range(len(specs))]
        declared = dict.fromkeys(names) | _spread(names, specs)
        return Source(model, lambda: declared, is_traced=True)
    if isinstance(model, tf.types.experimental.PolymorphicFunction):
        # The user's function would keep a trace for open sizes, use it later, and save it.
        @private.unconverted
        def copy(*args: Any, **kwargs: Any) -> Any:
            concrete = private.untraced_copy(model).get_concrete_function(*args, **kwargs)
            return concrete(*args, **kwargs)

        return Source(model, lambda: dict.fromkeys(names), call_with_open_sizes=copy)
    return Source(model, lambda: dict.fromkeys(names), is_eager=True)


def _from_keras(model: Any) -> Source:
    for keras in private_keras.imported():
        if isinstance(model, keras.layers.Layer) and keras.backend.backend() != "tensorflow":
            raise TypeError(f"zentf needs Keras on TensorFlow, and not {keras.backend.backend()}")
    names = parameter_names(model.call)
    # A user's own `call` may prepare the inputs before the declared ones come into play.
    is_overridden = not all(
        is_library(getattr(method, "__module__", None)) for method in (model.call, model.__call__)
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        mode = {} if "training" in names[: len(args)] else {"training": False}
        return model(*args, **mode | kwargs)

    return Source(
        call,
        lambda: {"inputs": None if is_overridden else keras_inputs(model)},
        is_eager=True,
        usual_shapes=lambda: usual_shapes(model),
        has_users_code=lambda: Audit(model).objection is not None,
        is_built=lambda: bool(model.built),
    )


def _from_concrete(function: Any) -> Source:
    if function.structured_input_signature is None:
        return Source(function, dict, opens_sizes=False)
    specs, named = function.structured_input_signature
    if specs:
        declared = _spread(parameter_names(function), specs) | named
        return Source(function, lambda: declared, is_traced=True)
    declared = dict(sorted(named.items()))

    @private.unconverted
    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(declared, args, strict=False)) | kwargs
        wanted = [name for name, spec in declared.items() if isinstance(spec, tf.TypeSpec)]
        if len(args) > len(declared) or not set(wanted) <= given.keys() <= declared.keys():
            got = [*given, *["another"] * (len(args) - len(declared))]
            raise TypeError(f"The model's inputs are {wanted}, but it was given {got}")
        return function(**given)

    return Source(call, lambda: declared, is_traced=True)


def _from_restored(function: Any, traces: list[Any]) -> Source:
    names = parameter_names(function)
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


def _from_saved_model(loaded: Any) -> list[Source]:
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
    has_both = signature is not None and signature is not function
    return [_source_of(function), *([_source_of(signature)] if has_both else [])]


def parameter_names(function: Any) -> list[str]:
    try:
        signature = getattr(function, "function_type", None) or inspect.signature(function)
    except ValueError:
        return []
    named = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [name for name, each in signature.parameters.items() if each.kind in named]


def has_specs(nest: Any) -> bool:
    return any(isinstance(each, tf.TypeSpec) for each in tf.nest.flatten(nest))


def argument_counts(model: Any, source: Source) -> tuple[int, float]:
    """Return the fewest and the most positional arguments that a call may have."""
    if source.is_traced:
        declared = source.declare().values()
        return sum(map(has_specs, declared)), len(declared)
    try:
        parameters = inspect.signature(model).parameters.values()
    except (TypeError, ValueError):
        return 0, math.inf
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    is_open = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    return sum(x.default is x.empty for x in positional), math.inf if is_open else len(positional)


def _spread(names: list[str], specs: Any) -> dict[str, Any]:
    names = names + [f"argument {i}" for i in range(len(names), len(specs))]
    return dict(zip(names, specs, strict=False))
