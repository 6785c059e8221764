"""From the extremes that a tensor has had to the range for each of its channels."""

import dataclasses

import numpy as np
import tensorflow as tf

from zentf._calibration.flat import OPTIONAL

# With fewer, as in a photo, the channels are alike, and one range for all is quantised faster.
_LEAST_CHANNELS_FOR_OWN_RANGES = 8
_LEAST_SHARE = 1e-3  # Of the widest channel's range, for one that the examples left silent.
ALPHA = 0.5


@dataclasses.dataclass(frozen=True)
class Ranges:
    lows: np.ndarray  # Scalars, or one for each channel.
    highs: np.ndarray

    def round(self, x: tf.Tensor, channel_axis: int, name: str | None = OPTIONAL) -> tf.Tensor:
        if self.lows.ndim == 0:
            low, high = float(self.lows), float(self.highs)
            return tf.quantization.fake_quant_with_min_max_args(x, low, high, name=name)
        x = tf.transpose(x, (0, 2, 3, 1)) if channel_axis == 1 else x
        x = tf.quantization.fake_quant_with_min_max_vars_per_channel(
            x, self.lows, self.highs, name=name
        )
        return tf.transpose(x, (0, 3, 1, 2)) if channel_axis == 1 else x

    def round_filter(self, weights: tf.Tensor) -> tf.Tensor:
        """As the engine does: with the widths of the input's ranges moved into it."""
        # A grouped filter has fewer channels. The engine leaves it in floats, so this errs safely.
        widths = tf.reshape(self.highs - self.lows, (-1, 1))[: tf.shape(weights)[2]]
        unused = tf.zeros(tf.shape(weights)[3:])
        rounded = tf.raw_ops.QuantizeAndDequantizeV2(
            input=weights * widths, input_min=unused, input_max=unused, narrow_range=True, axis=3
        )
        return rounded / widths


def choose(lows: np.ndarray, highs: np.ndarray) -> Ranges | None:
    """Each has a row for each example, and a column for each channel. None if there is no range.

    A channel's range lies halfway, on a logarithmic scale, between what it has had and what the
    widest has had. Its own extremes would clip other inputs, and they would make the filter, which
    takes over the channels' scales, as uneven as the tensor was.
    """
    low, high = np.minimum(lows.min(0), 0), np.maximum(highs.max(0), 0)
    least, most = low.min(), high.max()
    if not 1e-20 < np.float64(most) - least < 1e20:
        return None
    if len(low) < _LEAST_CHANNELS_FOR_OWN_RANGES:
        return Ranges(np.array(least), np.array(most))

    def widened(own: np.ndarray, widest: float) -> np.ndarray:
        return widest * np.maximum(own / widest, _LEAST_SHARE) ** ALPHA if widest else own

    return Ranges(widened(low, least), widened(high, most))
