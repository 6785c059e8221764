"""What a model does to its key/value cache, in a form that also runs as an eager reference."""

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla


def update(cache, row, at):
    """Replace one position of a cache [examples, positions, width]."""
    if tf.executing_eagerly():
        return tf.concat([cache[:, :at], row, cache[:, at + 1 :]], 1)
    return xla.dynamic_update_slice(cache, row, [0, tf.cast(at, tf.int32), 0])
