"""From the arguments of a call to an exported model's flat inputs, as zentf.compile takes them."""

from collections.abc import Mapping, Sequence
from typing import Any

from zentf._arrays import Spec
from zentf._exported import nests
from zentf._exported.nests import Nest


class Binder:
    def __init__(self, function: Mapping[str, Any], inputs: Mapping[str, Spec]) -> None:
        """`function` is one of the file's."""
        self._parameters: dict[str, Nest] = dict(function["parameters"])
        self._options: dict[str, Nest] = dict(function["options"])
        self._names, self._specs = list(inputs), list(inputs.values())
        slots = [slot for nest in self._parameters.values() for slot in self._slots(nest)]
        if sorted(slots) != list(range(len(inputs))):
            raise ValueError("its parameters do not fit its inputs")
        # Then the arrays of a call with one argument for each are the inputs as they stand.
        self.is_flat = [*self._parameters.values()] == [{"tensor": i} for i in range(len(inputs))]

    def has_parameters(self, names: Any) -> bool:
        return bool(self._parameters.keys() == names)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        kwargs = dict(kwargs)
        for name in self._options.keys() & kwargs.keys():
            self._gather(self._options[name], kwargs.pop(name), name, [])
        values: list[Any] = [None] * len(self._names)
        given = self._by_parameter(args, kwargs)
        for name, nest in self._parameters.items():
            if name in given:
                self._gather(nest, given[name], name, values)
            elif self._slots(nest):
                raise TypeError(f"The model's inputs are {self._names}, but '{name}' is missing")
        return values

    def _by_parameter(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = list(self._parameters)
        if len(names) == 1 and kwargs and not args and names[0] not in kwargs:
            return {names[0]: kwargs}  # Each of its inputs, by name.
        if len(names) == 1 and len(args) == len(self._names) > 1 and not kwargs:
            return {names[0]: dict(zip(self._names, args, strict=True))}
        by_name = args[0] if len(args) == 1 and not kwargs else None if args else kwargs
        if len(names) > 1 and isinstance(by_name, Mapping) and by_name.keys() == set(self._names):
            return {name: self._pick(nest, by_name) for name, nest in self._parameters.items()}
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or given.keys() & kwargs.keys() or kwargs.keys() - set(names):
            got = [*given, *kwargs, *["another"] * (len(args) - len(names))]
            raise TypeError(f"The model's parameters are {names}, but it was given {got}")
        return given | kwargs

    def _pick(self, nest: Nest, by_name: Mapping[str, Any]) -> Any:
        return nests.builder(nest)([by_name[name] for name in self._names])

    def _gather(self, nest: Nest, value: Any, name: str, values: list[Any]) -> None:
        keyed = nest.get("dict", nest.get("record"))
        items = nest.get("list", nest.get("tuple"))
        if "constant" in nest:
            wanted = nest["constant"]
            if not (isinstance(value, int | float | str | None) and value == wanted):
                raise ValueError(f"The model was exported for {name}={wanted!r}, and no other")
        elif isinstance(value, Mapping):
            by_name = {self._names[i]: {"tensor": i} for i in self._slots(nest)}
            by_key = by_name if keyed is None or value.keys() == by_name.keys() else dict(keyed)
            self._gather_mapping(by_key, value, name, values)
        elif "tensor" in nest:
            shape = self._specs[nest["tensor"]].shape or ()
            is_wrapped = _is_sequence(value) and len(value) == 1 and _rank(value[0]) == len(shape)
            values[nest["tensor"]] = value[0] if is_wrapped else value
        elif (
            items is not None and len(items) == 1 and not (_is_sequence(value) and len(value) == 1)
        ):
            self._gather(items[0], value, name, values)
        elif items is not None and _is_sequence(value) and len(value) == len(items):
            for i, item in enumerate(items):
                self._gather(item, value[i], f"{name}[{i}]", values)
        elif keyed is not None and len(keyed) == 1:
            self._gather(keyed[0][1], value, name, values)
        else:
            has = f"has {len(value)} items" if _is_sequence(value) else "is one array"
            wanted = ", ".join(f"'{self._names[i]}'" for i in self._slots(nest))
            how = " by name" if keyed is not None else ""
            raise ValueError(
                f"'{name}' {has}, but the model takes {len(items or keyed or ())}{how}: {wanted}"
            )

    def _gather_mapping(
        self, wanted: Mapping[Any, Nest], given: Mapping[Any, Any], name: str, values: list[Any]
    ) -> None:
        for key, nest in wanted.items():
            if key in given:
                self._gather(nest, given[key], str(key), values)
            elif self._slots(nest):
                has = ", ".join(f"'{each}'" for each in given) or "nothing"
                raise ValueError(f"Input '{key}' is missing from '{name}', which has {has}")
        # The original might have used it, as an encoder does its token_type_ids.
        if others := [key for key, item in given.items() if key not in wanted and item is not None]:
            raise ValueError(f"The model was exported without the input '{others[0]}'")

    @staticmethod
    def _slots(nest: Nest) -> list[int]:
        return [index for index, _ in nests.paths(nest, "")]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _rank(value: Any) -> int:
    if _is_sequence(value):
        return 1 + _rank(value[0]) if value else 1
    return len(getattr(value, "shape", ()))
