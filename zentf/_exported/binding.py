"""From the arguments of a call to an exported model's flat inputs, as zentf.compile takes them."""

from collections.abc import Mapping, Sequence
from typing import Any

from zentf._arrays import Spec, has_length, rank_of
from zentf._exported import nests
from zentf._exported.nests import Nest


class Binder:
    def __init__(self, function: Mapping[str, Any], inputs: Mapping[str, Spec]) -> None:
        """`function` is one of the file's."""
        self._parameters: dict[str, Nest] = dict(function["parameters"])
        self._options: dict[str, list[Nest]] = {}  # The values that each may be given.
        for name, nest in function["options"]:
            self._options.setdefault(name, []).append(nest)
        self._ignores_other_keys = bool(function.get("is_functional"))
        self._positions = [*dict.fromkeys([*self._parameters, *self._options])]
        self._names, self._specs = list(inputs), list(inputs.values())
        slots = [slot for nest in self._parameters.values() for slot in self._slots(nest)]
        if sorted(slots) != list(range(len(inputs))):
            raise ValueError("its parameters do not fit its inputs")
        # Then the arrays of a call with one argument for each are the inputs as they stand.
        self.is_flat = [*self._parameters.values()] == [{"tensor": i} for i in range(len(inputs))]

    def has_parameters(self, names: Any) -> bool:
        return bool(self._parameters.keys() == names)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        values: list[Any] = [None] * len(self._names)
        given = self._by_parameter(args, kwargs)
        for name, nest in self._parameters.items():
            if name in given:
                self._gather(nest, given[name], name, values)
            elif self._slots(nest):
                raise TypeError(f"The model's inputs are {self._names}, but '{name}' is missing")
            elif name not in self._options:  # The original would have used its default.
                wanted = nests.builder(nest)(())
                raise TypeError(f"The model was exported for {name}={wanted!r}, so pass that")
        return values

    def _by_parameter(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        [first, *others] = names = list(self._parameters)
        is_list = not others and self._parameters[first].keys() & {"list", "tuple"}
        if is_list and not kwargs and len(args) == len(self._names) > 1 and rank_of(args[-1]):
            return {first: dict(zip(self._names, args, strict=True))}
        given = dict(zip(self._positions, args, strict=False))
        if len(args) > len(self._positions) or given.keys() & kwargs.keys():
            raise self._misfit([*given, *kwargs, *["another"] * (len(args) - len(given))])
        given = {k: v for k, v in (given | dict(kwargs)).items() if not self._is_option(k, v)}

        # Each input may come by its own name, as in an encoder's model(**tokens).
        by_name = given[first] if others and given.keys() == {first} else given
        if others and isinstance(by_name, Mapping) and by_name.keys() == set(self._names):
            nested = {name: nest for name, nest in self._parameters.items() if self._slots(nest)}
            return {name: self._pick(nest, by_name) for name, nest in nested.items()}
        if not others and given and (first not in given or self._is_one_of_several(first, given)):
            return {first: given}
        if given.keys() - set(names):
            raise self._misfit([*given])
        return given

    def _is_one_of_several(self, name: str, given: Mapping[str, Any]) -> bool:
        """Whether what was given for the only parameter is an input of that name, and not all."""
        return name in self._names and len(self._names) > 1 and not isinstance(given[name], Mapping)

    def _is_option(self, name: str, value: Any) -> bool:
        """Raises ValueError for an option with a value for which the model was not exported."""
        if name not in self._options or name in self._parameters or name in self._names:
            return False
        *others, usual = reversed(self._options[name])
        if not (value is None and {"constant": None} in others):
            self._gather(usual, value, name, [])
        return True

    def _misfit(self, given: list[str]) -> TypeError:
        wanted = list(self._parameters)
        return TypeError(f"The model's parameters are {wanted}, but it was given {given}")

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
            is_flat = keyed is None or (
                value.keys() == by_name.keys() and not nests.has_constant(nest)
            )
            by_key = by_name if is_flat else dict(keyed or ())
            self._gather_mapping(by_key, value, name, values)
        elif "tensor" in nest:
            shape = self._specs[nest["tensor"]].shape or ()
            is_wrapped = has_length(value, 1) and rank_of(value[0]) == len(shape)
            values[nest["tensor"]] = value[0] if is_wrapped else value
        elif items is not None and len(items) == 1 and not has_length(value, 1):
            self._gather(items[0], value, name, values)
        elif items is not None and has_length(value, len(items)):
            for i, item in enumerate(items):
                self._gather(item, value[i], f"{name}[{i}]", values)
        elif keyed is not None and len(keyed) == 1:
            self._gather(keyed[0][1], value, name, values)
        else:
            has = f"has {len(value)} items" if isinstance(value, list | tuple) else "is one array"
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
            elif nest != {"constant": None}:
                has = ", ".join(f"'{each}'" for each in given) or "nothing"
                raise ValueError(f"Input '{key}' is missing from '{name}', which has {has}")
        # The original might have used it, as an encoder does its token_type_ids.
        others = [key for key, item in given.items() if key not in wanted and item is not None]
        if others and not self._ignores_other_keys:
            raise ValueError(f"The model was exported without the input '{others[0]}'")

    @staticmethod
    def _slots(nest: Nest) -> list[int]:
        return [index for index, _ in nests.paths(nest, "")]
