"""What a model is traced with for export: the user's examples, or else what the model declares."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._call import arguments, private, private_keras, sources
from zentf._call.sources import Source
from zentf._call.structure import SCALARS, Input, Structure
from zentf._exported import parameters

Shape = tuple[int | None, ...]

_STAND_IN_SIZE = 2  # For an open one. A size of 1 would broadcast.
_IDS = (tf.int32, tf.int64, tf.bool)  # And masks. Their last axis is a length, and not a width.


@dataclasses.dataclass
class Example:
    """One call, taken apart."""

    structure: Structure
    inputs: list[Input]
    stated: list[Shape | None]  # Of each input that was given as a TensorSpec.

    @property
    def is_real(self) -> bool:
        return all(shape is None for shape in self.stated)

    def shapes(self) -> Iterator[tuple[Shape, ...]]:
        """Yield the shapes to try, the most open first: all that may vary, the batch, and none."""
        tried = []
        for most_open_axis in (None, 0, -1):
            shapes = tuple(
                _opened(each, most_open_axis) if stated is None else stated
                for each, stated in zip(self.inputs, self.stated, strict=True)
            )
            if shapes not in tried:
                tried.append(shapes)
                yield shapes


def _opened(each: Input, most_open_axis: int | None) -> Shape:
    given = tuple(each.value.shape)
    usual = each.usual_shape if each.declared is None else each.declared.shape
    if usual is not None and usual.rank == len(given):
        may_vary = [size is None for size in usual]
    else:
        has_width = len(given) > 1 and arguments.dtype_of(each) not in _IDS
        may_vary = [not (has_width and axis == len(given) - 1) for axis in range(len(given))]
    last = len(given) if most_open_axis is None else most_open_axis
    return tuple(None if may_vary[axis] and axis <= last else n for axis, n in enumerate(given))


def prepare(
    model: Any, source: Source, examples: Sequence[Any], shapes: Mapping[str, Shape]
) -> Example:
    """`shapes` are of some declared inputs, by name, and serve as examples would."""
    stated: dict[int, Shape] = {}
    kept = []  # So that no id is used twice.

    def stand_in(value: Any, parameter: str = "") -> Any:
        if not isinstance(value, tf.TensorSpec):
            return value
        name = value.name or parameter
        if name in shapes:
            return np.zeros(shapes[name], value.dtype.as_numpy_dtype)
        if value.shape.rank is None:
            raise ValueError(f"The rank of input '{name}' is not known, so it needs an example")
        sizes = [_STAND_IN_SIZE if size is None else size for size in value.shape]
        kept.append(np.broadcast_to(np.zeros((), value.dtype.as_numpy_dtype), sizes))
        stated[id(kept[-1])] = tuple(value.shape)
        return kept[-1]

    if examples:
        args = [_map_specs(stand_in, each) for each in _first_call(model, source, examples)]
    else:
        declared = _declared(model, source)
        args = [_map_specs(lambda x, n=n: stand_in(x, n), each) for n, each in declared.items()]
    structure, inputs = source.take_apart(tuple(args), {})
    for each in inputs:
        if private.is_composite(each.value):
            raise TypeError(_COMPOSITE.format(each.name))
        if fault := arguments.misfit(each):
            raise ValueError(fault)
    return Example(structure, inputs, [stated.get(id(each.value)) for each in inputs])


_COMPOSITE = (
    "Input '{}' is ragged or sparse, and an exported model takes only dense arrays. "
    "Export a function that takes its values and its indices or row splits."
)


def _map_specs(function: Any, nest: Any) -> Any:
    """A list of numbers, which may be long, is left as it is."""
    specs = [each for each in tf.nest.flatten(nest) if isinstance(each, tf.TypeSpec)]
    for spec in specs:
        if not isinstance(spec, tf.TensorSpec):
            raise TypeError(_COMPOSITE.format(spec))
    return tf.nest.map_structure(function, nest) if specs else nest


def _declared(model: Any, source: Source) -> dict[str, Any]:
    declared = dict(source.declare())
    if private_keras.is_layer(model) and declared["inputs"] is None:
        declared["inputs"] = sources.usual_inputs(model)
    # A saved function declares the Python values of just one of its traces, such as training=True.
    defaults = parameters.defaults_of(model, source)
    constants = [name for name, nest in declared.items() if not sources.has_specs(nest)]
    declared |= {name: defaults[name] for name in constants if name in defaults}
    for name in reversed([*declared]):
        if name not in constants or not (name in defaults or declared[name] is None):
            break
        del declared[name]
    if not sources.has_specs(declared):
        raise TypeError(
            "The model does not declare its inputs, so it needs an example, as in "
            "zentf.export(model, path, x)"
        )
    return declared


def _first_call(model: Any, source: Source, examples: Sequence[Any]) -> Sequence[Any]:
    """The examples are the arguments of one call, if they can be. Otherwise each is a call."""
    declared = source.declare()
    if private_keras.is_layer(model):
        inputs = declared["inputs"]
        are_arrays = not any(isinstance(each, list | tuple | Mapping) for each in examples)
        if are_arrays and isinstance(inputs, list) and len(inputs) == len(examples) > 1:
            return [list(examples)]
        names = sources.parameter_names(model.call)
        takes_one = inputs is not None or names[1:2] in ([], ["training"])
        has_flags = any(isinstance(each, (*SCALARS, type(None))) for each in examples)
        return examples[:1] if takes_one and not has_flags else examples
    least, most = sources.argument_counts(model, source)
    if least <= len(examples) <= most:
        return examples
    return examples[0] if isinstance(examples[0], tuple) and most > 1 else examples[:1]
