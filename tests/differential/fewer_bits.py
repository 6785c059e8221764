"""Steps on codes of 8 and 4 bits, spelt as quantised layers spell them. See `steps`."""

import numpy as np
import tensorflow as tf


def codes(b, shape, dtype=None):
    dtype = dtype or b.choice([np.int8, np.uint8])
    limits = np.iinfo(dtype)
    values = b.generator().integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return tf.convert_to_tensor(
        b.new(b.choice(["constant", "constant", "fed"]), np.asarray(values))
    )


def scales(b, shape):
    values = np.float32(np.exp2(b.generator().integers(-9, -4, shape)))
    return b.new(b.choice(["constant", "constant", "fed"]), np.asarray(values))


def nibbles(b, packed):
    """Twice as many columns. A few are spelt wrongly, and must not be taken for nibbles."""
    bits, signed = tf.bitwise, packed.dtype == tf.int8 and b.chance(0.7)
    halves = [
        bits.bitwise_and(bits.right_shift(packed, shift), 15)
        for shift in (0, b.choice([4, 4, 4, 3]))
    ]
    if signed:
        halves = [bits.bitwise_xor(half, 8) - 8 for half in halves]
    shape = tf.shape(packed)
    return tf.reshape(tf.stack(halves, -1), tf.concat([shape[:-1], 2 * shape[-1:]], 0))


def rounding(b, x):
    """Values that are fed round the same way in float32 and in float64."""
    values = b.new("fed", np.asarray(np.round(b.normal(x.shape) * 128) / 4))
    through = b.choice([tf.float16, tf.int8, tf.int32, None])
    values = tf.clip_by_value(values, -127, 127) if through == tf.int8 else values
    return (
        x.tensor
        + (tf.cast(tf.cast(values, through), values.dtype) if through else tf.round(values)) / 32
    )


def coded_dense(b, x):
    if x.rank < 2:
        return None
    depth, columns, dtype = x.shape[-1], 2 * b.size(), x.tensor.dtype
    packed = b.chance(0.5)
    levels = tf.cast(
        nibbles(b, codes(b, (depth, columns // 2))) if packed else codes(b, (depth, columns)), dtype
    )
    shape = b.choice([(columns,), (depth, columns), (depth, 1), ()])
    if b.chance(0.5):
        levels -= tf.cast(codes(b, shape), dtype)
    return x.tensor @ (
        levels * scales(b, shape) if b.chance(0.5) else levels / (1 / scales(b, shape))
    )


def integer_product(b, x):
    if x.rank != 2:
        return None
    left = tf.cast(b.new("fed", np.clip(b.normal(x.shape) * 40, -127, 127)), tf.int8)
    sums = tf.matmul(left, codes(b, (x.shape[1], x.shape[1]), np.int8), output_type=tf.int32)
    return x.tensor + tf.cast(sums, x.tensor.dtype) / 4096


def coded_lookup(b, x):
    rows, width, groups, dtype = (
        b.randint(1, 9),
        2 * b.randint(1, 20),
        b.randint(1, 3),
        x.tensor.dtype,
    )
    ids, packed = b.ids(x.shape[:2], rows), b.chance(0.5)
    taken = tf.gather(codes(b, (rows, width // 2 if packed else width)), ids)
    levels = tf.cast(nibbles(b, taken) if packed else taken, dtype)
    if b.chance(0.4):
        values = levels * tf.gather(scales(b, (rows,)), ids)[..., None]
    else:
        group_of = b.ids([width], groups)
        zeros, factors = (
            tf.gather(tf.cast(tf.gather(table, ids), dtype), group_of, axis=-1)
            for table in (codes(b, (rows, groups)), scales(b, (rows, groups)))
        )
        values = (levels - zeros) * factors
    return tf.reduce_sum(values, -2) if x.rank and b.chance(0.5) else values
