"""Runs a model on its example calls, to find its tensors' ranges and the harm of rounding each."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from rich.console import Console
from rich.progress import Progress

from zentf._calibration import harm, ranges
from zentf._calibration.flat import Convolution, Flat, Twin, round_to
from zentf._calibration.ranges import Extremes, Ranges

Run = Callable[[Sequence[Any]], list[np.ndarray]]  # From a call's flat inputs to its outputs.


@dataclasses.dataclass
class Examples:
    """Those that one trace serves, each as its flat inputs."""

    flat: Flat
    runner: Callable[[Any], Run]  # For a rebuilt trace, in float32.
    calls: list[Sequence[Any]] = dataclasses.field(default_factory=list)

    def readers(self) -> dict[Hashable, list[Convolution]]:
        """For each tensor that convolutions read, under the key of the first."""
        by_image: dict[str, list[Convolution]] = {}
        for each in self.flat.convolutions:
            by_image.setdefault(each.image, []).append(each)
        return {readers[0].key: readers for readers in by_image.values()}


def measure(groups: Sequence[Examples]) -> dict[Hashable, Ranges]:
    """Return, by their keys, the ranges of the convolutions that may read bytes."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Calibrating: ranges", total=sum(len(x.calls) for x in groups))
        found = _find_ranges(groups, lambda: progress.advance(task))
        largest = max(groups, key=lambda each: len(each.calls))
        progress.reset(task, description="Calibrating: layers", total=len(found))
        harms = {}
        for key, each in _harms(largest, found):
            harms[key] = each
            progress.advance(task)
    spared = harm.worst(harms)
    readers = largest.readers()
    return {x.key: found[key] for key in harms.keys() - spared for x in readers[key]}


def _find_ranges(groups: Sequence[Examples], advance: Callable[[], None]) -> dict[Hashable, Ranges]:
    extremes: dict[Hashable, Extremes] = collections.defaultdict(Extremes)
    for group in groups:
        firsts = [readers[0] for readers in group.readers().values()]
        run = group.runner(
            group.flat.rebuilt(
                observed=[each.image for each in firsts],
                more_results=functools.partial(_extremes, firsts),
            )
        )
        for call in group.calls:
            results = run(call)[-3 * len(firsts) :]
            for each, low, high, shape in zip(
                firsts, *(results[i::3] for i in range(3)), strict=True
            ):
                pixels = math.prod(shape[1:]) // max(shape[each.channel_axis], 1)
                if low.size and pixels >= ranges.LEAST_PIXELS:
                    _check_finite(each, low, high)
                    extremes[each.key].lows.extend(low)
                    extremes[each.key].highs.extend(high)
                    extremes[each.key].pixels += int(pixels) * len(low)
            advance()
    chosen = {key: ranges.choose(each) for key, each in extremes.items()}
    return {key: each for key, each in chosen.items() if each is not None}


def _extremes(convolutions: Sequence[Convolution], images: list[tf.Tensor]) -> list[tf.Tensor]:
    results = []
    for each, image in zip(convolutions, images, strict=True):
        axes = [axis for axis in (1, 2, 3) if axis != each.channel_axis]
        poison = tf.reduce_sum(image * 0, axes)  # A maximum may pass over a NaN.
        results += [
            tf.reduce_min(image, axes) + poison,
            tf.reduce_max(image, axes),
            tf.shape(image),
        ]
    return results


def _check_finite(convolution: Convolution, low: np.ndarray, high: np.ndarray) -> None:
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError(
            f"A calibration example brings NaN or an infinity to {convolution.name!r}, "
            "so no range can be found"
        )


def _harms(group: Examples, found: Mapping[Hashable, Ranges]) -> Iterator[tuple[Hashable, float]]:
    """One graph has every rounding behind a switch, and the switches are turned on one by one."""
    readers = {key: each for key, each in group.readers().items() if key in found}
    with tf.init_scope():
        switches = {key: tf.Variable(0.0, trainable=False) for key in readers}

    def either(key: Hashable, rounded: tf.Tensor, exact: tf.Tensor) -> tf.Tensor:
        return tf.where(switches[key] > 0, rounded, exact)

    def rounded_if_on(key: Hashable, channel_axis: int, x: tf.Tensor) -> tf.Tensor:
        return either(key, round_to(found[key], x, channel_axis, name=None), x)

    if not readers:
        return
    images, twins = {}, {}
    for key, some in readers.items():
        images[some[0].image] = functools.partial(rounded_if_on, key, some[0].channel_axis)
        for each in (x for x in some if x.rounds_filter):
            with_range = functools.partial(round_to, found[key], channel_axis=each.channel_axis)
            twins[each.name] = Twin(with_range, functools.partial(either, key))
    run = group.runner(group.flat.rebuilt(images, twins))
    calls = harm.spread(group.calls)
    exact = list(map(run, calls))
    for key, switch in switches.items():
        switch.assign(1)
        yield key, harm.of_results(list(map(run, calls)), exact)
        switch.assign(0)
