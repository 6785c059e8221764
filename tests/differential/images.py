"""Steps for images."""

import tensorflow as tf

from tests.differential.layers import finish


def batch_norm(b, y, mean, width):
    scale, offset, deviation = (b.weights([width]) for _ in range(3))
    variance = deviation * deviation
    if b.chance(0.5):
        return tf.nn.batch_normalization(y, mean, variance, offset, b.choice([None, scale]), 0.5)
    if y.dtype == tf.float64:  # The op has no kernel for the reference.
        return (y - mean) * (scale * tf.math.rsqrt(variance + 0.5)) + offset
    return tf.compat.v1.nn.fused_batch_norm(y, scale, offset, mean, variance, 0.5, "NHWC", False)[0]


def image_of(b, x):
    if x.rank == 3:
        return tf.expand_dims(x.tensor, 1), x.shape[-1]
    shape = (b.size(), b.randint(3, 8), b.randint(3, 8), b.randint(1, 9))
    return (
        (x.tensor, x.shape[-1]) if x.rank == 4 and all(x.shape) else (b.operand(shape), shape[-1])
    )


def conv(b, x):
    y, channels = image_of(b, x)
    if channels == 0 or 0 in x.shape[1:]:
        return None
    for _ in range(b.randint(1, 3)):
        taps, stride = (b.randint(1, 3), b.randint(1, 3)), b.choice([1, 1, 2])
        padding, width = b.choice(["SAME", "SAME", "VALID"]), b.choice([1, 4, 6, 17])
        width = width if b.size() else 0
        if padding == "VALID" or b.chance(0.2):
            y = tf.pad(y, [[0, 0], [b.randint(0, 2), 2], [2, b.randint(0, 1)], [0, 0]])
        if b.chance(0.15):
            y, channels = tf.concat([y, tf.tanh(y)], -1), 2 * channels
        if b.chance(0.15):
            size, method = (b.randint(3, 9), b.randint(3, 9)), b.choice(["bilinear", "nearest"])
            y = tf.cast(tf.image.resize(y, size, method), y.dtype)
        way = b.randrange(6)
        if way == 0:
            y = b.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d])(y, taps, stride, padding)
            continue
        if way <= 2:
            dilations = [b.choice([1, 1, 2]) if stride == 1 and padding == "SAME" else 1] * 2
            filter, width = b.weights((*taps, channels, 1)), channels
            y = tf.nn.depthwise_conv2d(y, filter, [1, stride, stride, 1], padding, None, dilations)
        elif way == 3 and b.chance(0.4):
            sizes = [tf.shape(y)[0], tf.shape(y)[1] * stride, tf.shape(y)[2] * stride, width]
            y = tf.nn.conv2d_transpose(y, b.weights((*taps, width, channels)), sizes, stride)
        else:
            taps = b.choice([taps, (1, 1)])
            y = tf.nn.conv2d(y, b.weights((*taps, channels, width)), stride, padding)
        channels = width
        if width == 0:
            break
        if b.chance(0.3):
            y = batch_norm(b, y, b.weights([width]), width)
        y = finish(b, y, (width,))
        if b.chance(0.15):
            y *= tf.sigmoid(tf.reduce_mean(y, [1, 2], keepdims=True))
    return y


def large_conv(b, x):
    """Large enough for Winograd's algorithm."""
    shape = (1, b.randint(12, 20), b.randint(12, 20), 32)
    suits = x.rank == 4 and x.shape[-1] == 32 and min(x.shape[1:]) >= 3
    y = x.tensor if suits else b.new("fed", b.values(shape, odds=0.9))
    if b.chance(0.3):
        y = tf.nn.relu(y)
    y = tf.nn.conv2d(y, b.weights((3, 3, 32, 32)), 1, b.choice(["SAME", "SAME", "VALID"]))
    if b.chance(0.2):
        y = batch_norm(b, y, b.weights([32]), 32)
    return finish(b, y, (32,)) if b.chance(0.6) else y


def wide_pool(b, x):
    """A window of 16 to 100 taps."""
    taps = b.choice(
        [(1, b.randint(16, 100)), (b.randint(16, 100), 1), b.choices(range(4, 11), k=2)]
    )
    sizes = [size + b.randint(0, 12 if size > 1 else 1) for size in taps]
    y = b.new("fed", b.values((b.size(), *sizes, b.choice([1, 3, 8, 17])), odds=0.9))
    strides, padding = b.choice([1, 1, 2, taps]), b.choice(["SAME", "VALID"])
    return b.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d])(y, taps, strides, padding)


def recentre(b, x):
    """A layer hands on values with a large offset, exactly, and what follows takes it off again.

    In the order that is written nothing large is rounded. In any other order it is.
    """
    if not b.program.has_hard_data:
        return None
    depth, width = b.randint(1, 9), b.choice([1, 4, 6, 17])
    lead, offset = (b.size(), b.randint(1, 4), b.randint(1, 4)), b.offset()

    def shifted(kind, shape, by):
        return b.new(kind, b.normal(shape) + by)

    y = shifted("fed", (*lead, depth), offset)
    way = b.randrange(3)
    if way == 0:
        y = y @ b.new("variable", b.selection((depth, width)))
    elif way == 1:
        y = tf.nn.conv2d(y, b.new("variable", b.selection((1, 1, depth, width))), 1, "SAME")
    else:
        filter, width = b.new("variable", b.selection((1, 1, 1, depth)).reshape(1, 1, -1, 1)), depth
        y = tf.nn.depthwise_conv2d(y, filter, [1, 1, 1, 1], "SAME")
    shape = (*lead, width)
    y = b.choice(
        [
            lambda: (y - shifted("variable", [width], offset)) * b.weights([width]),
            lambda: tf.nn.bias_add(y, shifted("variable", [width], -offset)) + b.operand(shape),
            lambda: tf.nn.bias_add(y + shifted("fed", shape, -offset), b.weights([width])),
            lambda: batch_norm(b, y, shifted("variable", [width], offset), width),
        ]
    )()
    return finish(b, y, shape)
