"""A model's example calls, and the traces that they turn into ones with fixed ranges.

A range reaches the engine as a FakeQuant node before the convolutions that read the tensor. So a
calibrated model is one that brings its own ranges, for the graph pass and in an exported file.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from zentf import _library
from zentf._calibration import measure
from zentf._calibration.flat import Flat, round_to
from zentf._calibration.ranges import Ranges
from zentf._calibration.weights import Weights
from zentf._call import private
from zentf._call.function import Function, private_fault
from zentf._call.structure import Structure
from zentf._call.tracing import Trace
from zentf._fallbacks import NeedsOriginal
from zentf._precision import CALIBRATED

if TYPE_CHECKING:
    from zentf._call.planner import Planner

Calls = Sequence[tuple[Any, ...]]  # The positional arguments of each.

_IN_FLOATS = {"weights": "float32", "activations": "float32"}


def as_calls(calibration: Iterable[Any]) -> Calls:
    if isinstance(calibration, np.ndarray | tf.Tensor | Mapping | str | bytes | tuple):
        raise TypeError(
            f"calibration is a list of example calls, not a {type(calibration).__name__}. Each is "
            "an input with its batch axis, or a tuple of arguments, as in list(images[:, None])"
        )
    # A generator may fill one buffer again and again, and the examples are read later.
    copies = (tf.nest.map_structure(_copy, each) for each in calibration)
    calls = [each if type(each) is tuple else (each,) for each in copies]
    if not calls:
        raise ValueError("calibration has no example calls")
    return calls


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


@dataclasses.dataclass(frozen=True)
class Calibration:
    keys: frozenset[Hashable]  # Of all the model's convolutions.
    arguments: Sequence[Structure]  # These two are of each of the examples' traces.
    arithmetic: Sequence[Hashable]
    ranges: Mapping[Hashable, Ranges]
    weights: Weights  # Those on which the ranges depend.

    def applied_to(
        self, trace: Trace, precision: Mapping[str, str]
    ) -> tuple[Any, Mapping[str, str]] | None:
        """Return the function with its ranges, and its precision. None if they are not for it.

        They are for a call with the examples' Python arguments, whatever its sizes, and for one
        whose other arguments change nothing before a convolution, as `training=False` does not.
        """
        if not self.keys:
            return trace.concrete, precision
        flat = Flat(trace.concrete)
        if {each.key for each in flat.convolutions} != self.keys:
            return None
        if trace.arguments not in self.arguments and flat.arithmetic() not in self.arithmetic:
            return None
        changes = {
            each.image: functools.partial(
                round_to, self.ranges[each.key], channel_axis=each.channel_axis
            )
            for each in flat.convolutions
            if each.key in self.ranges
        }
        return flat.rebuilt(changes) if changes else trace.concrete, {**precision, **CALIBRATED}


def calibrate(planner: "Planner", calls: Calls) -> Calibration:
    """`planner` is the model's, and traces the calls."""
    groups: dict[Any, measure.Examples] = {}
    for index, call in enumerate(calls):
        try:
            trace, is_eager, values = planner.trace(call)
        except (TypeError, ValueError, NeedsOriginal) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"calibration[{index}] is no call of the model: {error}") from error
        if trace not in groups:
            groups[trace] = measure.Examples(
                Flat(trace.concrete), functools.partial(_runner, is_eager)
            )
        groups[trace].calls.append(values)
    first, *others = groups.values()
    keys = frozenset(each.key for each in first.flat.convolutions)
    if any({each.key for each in group.flat.convolutions} != keys for group in others):
        raise ValueError("The calibration examples run different convolutions of the model")
    # Without the plugin, or its way to call a function, no layer would be in integers.
    can_gain = keys and _library.active() and private_fault() is None
    ranges = measure.measure([first, *others]) if can_gain else {}
    images = [each.image for each in first.flat.convolutions if each.key in ranges]
    return Calibration(
        keys,
        [trace.arguments for trace in groups],
        [group.flat.arithmetic() for group in groups.values()],
        ranges,
        Weights(first.flat.variables_behind(images)),
    )


def _runner(is_eager: bool, concrete: Any) -> Callable[[Sequence[Any]], list[np.ndarray]]:
    function = Function(concrete, private.conditions() or ("", b""), _IN_FLOATS, is_eager)
    if function.side_effects:
        raise ValueError(
            "calibration calls the model many times, so it needs one that changes no variable and "
            f"has no other effect, but this has {', '.join(function.side_effects)}. Without "
            "calibration, activations='int8' takes its ranges from each call"
        )

    def run(values: Sequence[Any]) -> list[np.ndarray]:
        flat = tf.nest.flatten(values, expand_composites=True)
        tensors = map(tf.cast, flat, function.dtypes)
        return [np.asarray(x) for x in function.run(list(tensors), may_share=False)]

    return run
