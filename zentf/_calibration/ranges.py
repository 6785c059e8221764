"""From the extremes that a tensor has had to the range for each of its channels."""

import dataclasses
from typing import Any

import numpy as np

# With fewer, as in a squeeze-and-excite gate, a layer takes no time that integers could save.
LEAST_PIXELS = 4
# With fewer, as in a photo, the channels are alike, and one range for all is quantised faster.
_LEAST_CHANNELS_FOR_OWN_RANGES = 8
_LEAST_SHARE = 1e-3  # Of the widest channel's range, for one that the examples left silent.
# Beyond the last, the filter, which takes over the channels' scales, gets too uneven for 8 bits.
_EXPONENTS = (0, 0.125, 0.25, 0.375, 0.5, 0.625)
_EXPONENT_FOR_ONE_IMAGE = 0.25
# A clipped value counts as so many, since its neighbours are clipped with it and all err one way.
_CLIPPED_WEIGHT = 30


@dataclasses.dataclass(frozen=True)
class Ranges:
    lows: Any  # Scalars of float32, or one for each channel.
    highs: Any


@dataclasses.dataclass
class Extremes:
    """Each list has a row for each image, and that a value for each channel."""

    lows: list[np.ndarray] = dataclasses.field(default_factory=list)
    highs: list[np.ndarray] = dataclasses.field(default_factory=list)
    pixels: int = 0  # Of all the images.


def choose(extremes: Extremes) -> Ranges | None:
    """None if there is no range, as for a tensor of zeros.

    A channel's range lies between what it has had and what the widest has had, on a logarithmic
    scale. Near its own extremes its steps are fine, which a network with a few huge channels needs.
    But in late layers a channel responds to few images, and other inputs would be clipped. So each
    channel's most extreme image is held out, to see how far it would have been clipped.
    """
    sides = [
        np.sort(np.maximum(x, 0), 0)
        for x in (-np.array(extremes.lows, np.float64), np.array(extremes.highs, np.float64))
    ]
    if not 1e-20 < sum(side.max() for side in sides) < 1e20:
        return None
    images, channels = sides[0].shape
    if channels < _LEAST_CHANNELS_FOR_OWN_RANGES:
        return Ranges(np.float32(-sides[0].max()), np.float32(sides[1].max()))

    def square_error(exponent: float) -> float:
        widths = sum(_widened(side[-1], side.max(), exponent) for side in sides)
        excess = [side[-1] - _widened(side[-2], side.max(), exponent) for side in sides]
        rounding = extremes.pixels * np.sum((widths / 255) ** 2) / 12
        return float(rounding + _CLIPPED_WEIGHT * np.sum(np.maximum(excess, 0) ** 2))

    exponent = min(_EXPONENTS, key=square_error) if images > 1 else _EXPONENT_FOR_ONE_IMAGE
    low, high = (_widened(side[-1], side.max(), exponent) for side in sides)
    return Ranges(np.float32(-low), np.float32(high))


def _widened(own: np.ndarray, widest: float, exponent: float) -> np.ndarray:
    return widest * np.maximum(own / widest, _LEAST_SHARE) ** exponent if widest else own
