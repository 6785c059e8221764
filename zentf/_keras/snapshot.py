"""The Python state of a model, which a trace freezes."""

import contextlib
import functools
import inspect
import itertools
import operator
import random
import re
import types
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from typing import Any

import numpy as np
import tensorflow as tf

# What Keras keeps on a layer or a model for its own books. No result depends on it.
_BOOKKEEPING = re.compile(
    r"_zentf.*|_(in|out)bound_nodes.*|_called|_tracker|_thread_local|_loss_ids|_losses(_override)?"
    r"|_(non_)?trainable_(variables|weights)|_metrics(_lock)?|_seed_generators|_path|_parent_path"
    r"|(train|test|predict)(_tf)?_function|_(train|test|predict)_counter"
    r"|stop_(training|predicting|evaluating)|_?compiled?(_.*)?|_is_compiled|_loss_tracker"
    r"|_eval_(epoch_iterator|data_handler)|_initial_(epoch|step)|_?steps_per_execution.*"
    r"|_jit_compile|_run_eagerly|_cluster_coordinator|_distribut(e|ion)_strategy|_checkpoint"
    r"|_saved_model_.*|_build_(input_shape|shapes_dict)|_auto_(track_sub_layers|config)"
    r"|_self_(?!tracked_trackables).*|_obj_reference_counts_dict|_attribute_sentinel"
    r"|_call_(spec|signature.*|context_args|has_.*)|_instrumented_.*|_preserve_input_.*|_updates"
    r"|_(network_)?nodes(_by_depth)?|_operations_by_depth|_name_scope.*|_output_.*_cache"
)
_SET_BY_TRAINING = ("history", "optimizer", "loss")  # But a user's `call` may take these names.
_ITERATORS = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
_LIBRARIES = ("keras.", "tf_keras.", "tensorflow.", "numpy", "builtins", "logging", "zentf.")
_OPAQUE = (types.ModuleType, types.FunctionType, types.MethodType, type)

# The check runs at every call. Past these, only a length or an identity is watched.
_MOST_ITEMS = 4096
_MOST_ARRAY_BYTES = 64 << 10
_MOST_HOLDERS = 20_000


@functools.cache
def _is_watched(strict: bool, name: str) -> bool:
    return not _BOOKKEEPING.fullmatch(name) and (strict or name not in _SET_BY_TRAINING)


class Snapshot:
    def __init__(self, model: Any, layer_class: type, strict: bool = False) -> None:
        """A `strict` one is for undoing a trace, and looks further."""
        self._strict, self._is_watched = strict, functools.partial(_is_watched, strict)
        self.has_iterators = False
        self._outside: list[tuple[Any, Any]] = []  # Those of closures and globals, with copies.
        self.layers: list[Any] = []
        self._readers: list[Callable[[], Iterable[Any]]] = []
        self._sized: list[Any] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._users: list[tuple[Any, Any]] = []  # Containers of the user's, each with a copy.
        self._objects: list[tuple[dict[str, Any], list[str]]] = []
        pending = [(model, False)]
        seen: set[int] = set()
        while pending and len(seen) < _MOST_HOLDERS:
            value, is_users = pending.pop()
            if id(value) not in seen and not isinstance(value, int | float | str | None):
                seen.add(id(value))
                pending += self._watch(value, is_users, layer_class)
        self._values = self._read()
        self._lengths = list(map(len, self._sized))

    def _watch(self, value: Any, is_users: bool, layer_class: type) -> list[tuple[Any, bool]]:
        """Return what it holds, each with whether the user's own code put it there."""
        items: Iterable[Any] = ()
        self.has_iterators |= is_users and isinstance(value, _ITERATORS)
        if self._strict:
            self._note_outside(getattr(type(value), "call", value))
        if isinstance(value, np.ndarray):
            if value.nbytes <= _MOST_ARRAY_BYTES:
                self._arrays.append((value, value.tobytes()))
        elif isinstance(value, tuple):
            items = value[:_MOST_ITEMS]
        elif isinstance(value, MutableSequence | MutableMapping | MutableSet):
            self._sized.append(value)
            if len(value) <= _MOST_ITEMS:
                self._readers.append(functools.partial(_contents, value))
                items = _contents(value)
            if is_users:
                self._users.append((value, _copy(value)))
        elif hasattr(value, "__dict__") and not isinstance(value, _OPAQUE):
            is_users = not type(value).__module__.startswith(_LIBRARIES)
            if isinstance(value, layer_class):
                self.layers.append(value)
            elif not is_users:
                return []
            items = self._watch_attributes(vars(value), is_users)
        elif is_users and not type(value).__module__.startswith(_LIBRARIES):
            names = getattr(value, "__slots__", ())
            self._readers.append(lambda: [getattr(value, name, None) for name in names])
            items = self._readers[-1]()
        return [(item, is_users) for item in items]

    def _note_outside(self, function: Any) -> None:
        if isinstance(function, types.FunctionType):
            with contextlib.suppress(ValueError):  # A cell is empty.
                names = inspect.getclosurevars(function)
                for value in (*names.nonlocals.values(), *names.globals.values()):
                    if isinstance(value, list | dict) and len(value) <= _MOST_ITEMS:
                        self._outside.append((value, _copy(value)))

    def _watch_attributes(self, attributes: dict[str, Any], is_users: bool) -> list[Any]:
        names = list(filter(self._is_watched, attributes))
        self._objects.append((attributes, names))
        self._readers.append(functools.partial(map, attributes.get, names))
        if is_users:
            self._users.append((_Attributes(attributes), {k: attributes[k] for k in names}))
        self._sized.append(attributes)
        return [attributes[name] for name in names]

    def _read(self) -> list[Any]:
        return list(itertools.chain.from_iterable([read() for read in self._readers]))

    def holds(self) -> bool:
        lengths = list(map(len, self._sized))
        if lengths != self._lengths:
            books = {id(attributes) for attributes, _ in self._objects}
            triples = zip(self._sized, lengths, self._lengths, strict=True)
            if any(now != then and id(each) not in books for each, now, then in triples) or any(
                list(filter(self._is_watched, attributes)) != names
                for attributes, names in self._objects
            ):
                return False
            self._lengths = lengths
        return all(map(operator.is_, self._read(), self._values)) and all(
            array.tobytes() == contents for array, contents in self._arrays
        )

    def undo_users_changes(self) -> bool:
        """Return whether there were any."""
        changed = False
        for array, contents in self._arrays:
            if array.tobytes() != contents:
                array[...], changed = (
                    np.frombuffer(contents, array.dtype).reshape(array.shape),
                    True,
                )
        # What a call does outside the model is frozen, but no graph's tensor may be left there.
        leaks = [
            (container, before)
            for container, before in self._outside
            if any(map(tf.is_symbolic_tensor, tf.nest.flatten(_contents(container))))
        ]
        for container, before in self._users + leaks:
            if list(map(id, _contents(container))) != list(map(id, _contents(before))):
                _refill(container, before)
                changed = True
        return changed


class _Attributes(MutableMapping[str, Any]):
    """The watched attributes of an object."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._all = attributes

    def __getitem__(self, name: str) -> Any:
        return self._all[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._all[name] = value

    def __delitem__(self, name: str) -> None:
        del self._all[name]

    def __iter__(self) -> Any:
        return (name for name in self._all if _is_watched(True, name))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _copy(container: Any) -> Any:
    return dict(container) if isinstance(container, MutableMapping) else list(container)


def _contents(container: Any) -> list[Any]:
    return (
        [*container, *container.values()] if isinstance(container, MutableMapping) else [*container]
    )


def _refill(container: Any, before: Any) -> None:
    if isinstance(container, MutableMapping):
        for key in [key for key in container if key not in before]:
            del container[key]
        container.update({k: v for k, v in before.items() if container.get(k, container) is not v})
    elif isinstance(container, MutableSet):
        container.clear()
        container |= set(before)
    else:
        # What is still as it was stays, since Keras tracks the layers in a list.
        same = sum(1 for _ in itertools.takewhile(bool, map(operator.is_, container, before)))
        while len(container) > same:
            container.pop()
        container.extend(before[same:])
