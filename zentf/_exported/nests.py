"""The nests of a model's arguments and results, as JSON. docs/export-format.md lists the forms.

A nest names no class and no module, so loading one runs no code of the file's choosing.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Nest = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for the model's input or output with that number."""

    index: int


class Record(dict[str, Any]):
    """A result whose items are also attributes and have positions, as in Transformers."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(name)

    def __getitem__(self, key: Any) -> Any:
        is_position = isinstance(key, int | slice)
        return tuple(self.values())[key] if is_position else super().__getitem__(key)


def describe(value: Any) -> Nest:
    """`value` has a Slot in place of each tensor."""
    if isinstance(value, Slot):
        return {"tensor": value.index}
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        kind = "record" if dataclasses.is_dataclass(value) else "dict"
        return {kind: [[key, describe(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        named = {"fields": list(value._fields)} if hasattr(value, "_fields") else {}
        return {"list" if isinstance(value, list) else "tuple": [*map(describe, value)], **named}
    is_number = isinstance(value, int | float) and math.isfinite(value) and abs(value) < 2**63
    if value is None or is_number or isinstance(value, str):
        return {"constant": value}
    raise TypeError(
        "An exported model takes and gives arrays, finite numbers, strings and None, in lists, "
        f"tuples and dicts, and not this {type(value).__name__}. Export a function that hides it."
    )


def paths(nest: Nest, name: str) -> Iterator[tuple[int, str]]:
    """Yield each tensor's number with a name: the keys that lead to it, or else `name`."""
    if "tensor" in nest:
        yield nest["tensor"], name
    items = nest.get("list") or nest.get("tuple") or ()
    keyed = (
        nest.get("dict") or nest.get("record") or zip(nest.get("fields", ()), items, strict=False)
    )
    named = [(f"{name}/{key}" if name else str(key), item) for key, item in keyed]
    for path, item in named or [(f"{name}_{i}".lstrip("_"), item) for i, item in enumerate(items)]:
        yield from paths(item, path)


def has_constant(nest: Nest) -> bool:
    """Whether it holds any other Python value than None."""
    items = nest.get("list") or nest.get("tuple") or ()
    keyed = nest.get("dict") or nest.get("record") or ()
    inner = [*items, *(item for _, item in keyed)]
    return nest.get("constant") is not None or any(map(has_constant, inner))


def builder(nest: Nest) -> Callable[[Sequence[Any]], Any]:
    """Return a function that puts a model's flat outputs into the nest."""
    if "tensor" in nest:
        index = nest["tensor"]
        return lambda outputs: outputs[index]
    if "constant" in nest:
        return lambda _: nest["constant"]
    if "dict" in nest or "record" in nest:
        kind, mapping = ("record", Record) if "record" in nest else ("dict", dict)
        keyed = [(key, builder(item)) for key, item in nest[kind]]
        return lambda outputs: mapping((key, build(outputs)) for key, build in keyed)
    items = [builder(item) for item in nest["list" if "list" in nest else "tuple"]]
    if "fields" in nest:
        fields = tuple(nest["fields"])
        return lambda outputs: _named_tuple(fields, [build(outputs) for build in items])
    sequence = list if "list" in nest else tuple
    return lambda outputs: sequence(build(outputs) for build in items)


def _named_tuple(fields: tuple[str, ...], items: Sequence[Any]) -> Any:
    return _named_tuple_class(fields)(*items)


@functools.cache
def _named_tuple_class(fields: tuple[str, ...]) -> Any:
    make: Any = collections.namedtuple
    kind = make("Result", fields, rename=True)
    kind.__reduce__ = lambda self: (_named_tuple, (fields, tuple(self)))
    return kind
