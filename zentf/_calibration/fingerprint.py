"""A number that changes whenever one of some variables does.

It is part of the calibrated graph, and depends on weights alone. So the plugin computes it once and
again after each update, and it sees every write that the plugin follows.
"""

from collections.abc import Sequence

import tensorflow as tf

from zentf._call import private


def of(handles: Sequence[tf.Tensor]) -> tf.Tensor:
    return _mixed(tf.stack([tf.constant(0), *map(_of_variable, handles)]))


def _of_variable(handle: tf.Tensor) -> tf.Tensor:
    value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=private.variable_type(handle))
    bits = tf.bitcast(tf.cast(value, tf.float32), tf.int32)
    if bits.shape.rank is not None and bits.shape.rank > 1:
        # In two stages, since Grappler would store a factor for each element as a constant.
        bits = _mixed(tf.reshape(bits, (-1, tf.maximum(tf.shape(bits)[-1], 1))))
    return _mixed(tf.reshape(bits, [-1]))


def _mixed(bits: tf.Tensor) -> tf.Tensor:
    """Sum over the last axis, with an odd factor for each place so that the order counts.

    The sum wraps, and two flipped signs would cancel if the high bits did not reach the low ones.
    """
    factors = 2 * tf.range(tf.shape(bits)[-1]) + 1
    spread = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, 15))
    return tf.reduce_sum(spread * factors, -1)
