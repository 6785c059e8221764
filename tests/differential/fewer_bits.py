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


def on_levels(b, y, scale):
    """Round to a power of two, in one of the ways that models have. Only float32 has the ops."""
    zero, floats = b.choice([0, 3, 128]), tf.cast(y, tf.float32)
    low, high, channels = -zero * scale, (255 - zero) * scale, y.shape[-1]
    ways = [
        lambda: tf.quantization.fake_quant_with_min_max_args(floats, low, high),
        lambda: tf.quantization.fake_quant_with_min_max_vars(floats, low, high),
        lambda: tf.quantization.quantize_and_dequantize_v2(
            floats, -128 * scale, 127 * scale, range_given=True
        ),
        lambda: tf.quantization.fake_quant_with_min_max_vars_per_channel(
            floats, *(tf.fill([channels or tf.shape(y)[-1]], end) for end in (low, high))
        ),
    ]
    return tf.cast(b.choice(ways[:3] * 2 + ways[3:])(), y.dtype)


def aware_network(b, x):
    """A quantisation-aware network, whose every sum is exact in float32."""

    def exact(kind, shape, steps):
        values = np.asarray(np.round(b.normal(shape) * steps) / 64, np.float32)
        return tf.convert_to_tensor(b.new(kind, values))

    def weights(*shape):
        return on_levels(b, exact(b.choice(["constant"] * 5 + ["fed"]), shape, 20), 1 / 32)

    def conv(y, filters):
        taps = b.randint(1, 3), b.randint(1, 3)
        return tf.nn.conv2d(y, weights(*taps, channels, filters), 1, "SAME")

    def depthwise(y):
        return tf.nn.depthwise_conv2d(y, weights(3, 3, channels, 1), [1, 1, 1, 1], "SAME")

    channels = b.choice([1, 3, 8, 17])
    y = on_levels(
        b, exact("fed", (b.size(), b.randint(1, 6), b.randint(1, 9), channels), 99), 1 / 16
    )
    ways = [
        lambda y: tf.nn.relu6(conv(y, channels) + exact("constant", (channels,), 64)),
        lambda y: conv(y, channels) + y,
        lambda y: on_levels(b, conv(y, channels), 1 / 8) + y,
        lambda y: tf.abs(depthwise(y)),
        lambda y: conv(tf.nn.max_pool2d(y, 2, b.randint(1, 2), "SAME"), channels),
        lambda y: tf.nn.max_pool2d(
            depthwise(tf.pad(y, [[0, 0], [1, 0], [0, 2], [0, 0]])), 2, 1, "SAME"
        ),
        lambda y: tf.concat([conv(y, 1), y[..., 1:]], 3),
        lambda y: tf.tensordot(y, weights(channels, channels), 1),
    ]
    for _ in range(b.randint(1, 4)):
        y = on_levels(b, b.choice(ways)(y), b.choice([1 / 16, 1 / 4]))
    return y
