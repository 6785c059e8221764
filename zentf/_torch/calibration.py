"""Finds the ranges of the tensors that a model's convolutions read, by running it eagerly.

A backend is given pieces of a model, at the sizes of one call. The examples are calls of the whole
model, at any size. So they run outside any graph, and a convolution is known again by its filter.
"""

import collections
import contextlib
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from zentf._calibration import harm, ranges
from zentf._calibration.ranges import Extremes, Ranges

Calls = Sequence[tuple[Any, ...]]  # The positional arguments of each.


def check_examples(calibration: Any) -> None:
    if isinstance(calibration, torch.Tensor | np.ndarray | Mapping | str | bytes | tuple):
        raise TypeError(
            f"calibration is a list of example calls, not a {type(calibration).__name__}. Each is "
            "an input with its batch axis, or a tuple of arguments, as in list(images[:, None])"
        )


def as_calls(calibration: Iterable[Any]) -> Calls:
    # A generator may fill one buffer again and again, and the examples are read later.
    copies = (pytree.tree_map_only(torch.Tensor, torch.clone, each) for each in calibration)
    calls = [each if type(each) is tuple else (each,) for each in copies]
    if not calls:
        raise ValueError("calibration has no example calls")
    return calls


def _tensors(nest: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


def _is_calibrated(function: Any, args: Sequence[Any]) -> bool:
    """Whether it is a convolution of a batch of float32 images."""
    is_convolution = function is torch.conv2d and len(args) >= 2
    return is_convolution and args[0].dim() == 4 and args[0].dtype == torch.float32


class Survey(TorchFunctionMode):
    """Sees the examples run. A tensor goes by the id of the first filter that reads it."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: dict[int, torch.Tensor] = {}  # What the model holds, by id.
        self.image_of: dict[int, int] = {}  # By the id of a filter.
        self.extremes: dict[int, Extremes] = collections.defaultdict(Extremes)
        self.needed = 0  # How many of the weights come before the last convolution.
        self.made = WeakIdKeyDictionary()  # In a call. One that has been convolved has its key.

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if _is_calibrated(function, args) and args[1] not in self.made:
            self._see_convolution(*args[:2])
        given = _tensors((args, kwargs))
        self.weights.update({id(each): each for each in given if each not in self.made})
        result = function(*args, **kwargs)
        for each in _tensors(result):
            if id(each) not in self.weights:
                self.made[each] = None
        return result

    def _see_convolution(self, image: torch.Tensor, taps: torch.Tensor) -> None:
        self.needed = len(self.weights)
        known = self.made.get(image)
        key = self.image_of.setdefault(id(taps), known or id(taps))
        if key == known or len(image) == 0 or math.prod(image.shape[2:]) < ranges.LEAST_PIXELS:
            return
        if not image.isfinite().all():
            raise ValueError(
                "A calibration example brings NaN or an infinity to the convolution whose filter "
                f"has the shape {list(taps.shape)}, so no range can be found"
            )
        self.made[image] = key
        self.extremes[key].lows.extend(image.amin((2, 3)).numpy())
        self.extremes[key].highs.extend(image.amax((2, 3)).numpy())
        self.extremes[key].pixels += image[:, 0].numel()


class _Rounding(TorchFunctionMode):
    """Runs the convolutions of some filters as they would run in 8 bits."""

    def __init__(self, filters: set[int], found: Ranges) -> None:
        super().__init__()
        self._filters = filters
        low, high = (torch.tensor(each).reshape(-1, 1, 1) for each in (found.lows, found.highs))
        self._step = ((high - low) / 255).clamp(min=torch.finfo().tiny)
        self._least = (low / self._step).round()

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _is_calibrated(function, args) and id(args[1]) in self._filters:
            image, taps, *rest = args
            codes = (image / self._step).round().clamp(self._least, self._least + 255)
            if taps.shape[1] == image.shape[1]:  # A depthwise filter stays in floats.
                scaled = taps * self._step  # The filter takes over the channels' scales.
                unit = (scaled.abs().amax((1, 2, 3), True) / 127).clamp(min=torch.finfo().tiny)
                taps = (scaled / unit).round() * unit / self._step
            args = (codes * self._step, taps, *rest)
        return function(*args, **(kwargs or {}))


def measure(model: Callable[..., Any], calls: Calls) -> tuple[Survey, dict[int, Ranges]]:
    """Return what the model reads, and the range for the id of each filter that may read bytes."""
    survey = Survey()

    def run(call: Sequence[Any], mode: Any) -> list[np.ndarray]:
        arguments = pytree.tree_map_only(torch.Tensor, torch.clone, call)
        survey.made.update((each, None) for each in _tensors(arguments))
        with torch.no_grad(), torch.random.fork_rng(devices=[]), mode:
            results = _tensors(model(*arguments))
        return [(x.float() if x.is_floating_point() else x).numpy() for x in results]

    for index, call in enumerate(calls):
        try:
            run(call, survey)
        except (TypeError, RuntimeError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"calibration[{index}] is no call of the model: {error}") from error
    found = {key: each for key, seen in survey.extremes.items() if (each := ranges.choose(seen))}
    some = harm.spread(calls)
    exact = [run(call, contextlib.nullcontext()) for call in some]
    harms: dict[Hashable, float] = {}
    for key, each in found.items():
        filters = {taps for taps, image in survey.image_of.items() if image == key}
        harms[key] = harm.of_results([run(call, _Rounding(filters, each)) for call in some], exact)
    kept = found.keys() - harm.worst(harms)
    return survey, {taps: found[image] for taps, image in survey.image_of.items() if image in kept}
