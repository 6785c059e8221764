"""Steps for images whose channels come first."""

import tensorflow as tf

from tests.differential.images import image_of

FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def window(b, y, op):
    """`op` takes an image and its format. Stock has NCHW kernels only with oneDNN, in float32."""
    if b.chance(0.6) and b.program.may_need_the_plugin and not tf.executing_eagerly():
        return op(y, "NCHW")
    return tf.transpose(op(tf.transpose(y, LAST), "NHWC"), FIRST)


def network(b, x):
    y, channels = image_of(b, x)
    if channels == 0 or 0 in x.shape:
        return None
    y = tf.transpose(y, FIRST)
    for _ in range(b.randint(2, 5)):
        y, channels = layer(b, y, channels)
    return tf.transpose(y, LAST) if b.chance(0.5) else y


def layer(b, y, channels):
    taps, width = (b.randint(1, 3), b.randint(1, 3)), b.choice([1, 3, 4, channels])

    def conv(filters):
        weights = b.weights((*taps, channels, filters))
        return window(b, y, lambda x, form: tf.nn.conv2d(x, weights, 1, "SAME", form))

    def pool():
        op, stride = b.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d]), b.randint(1, 2)
        return window(b, y, lambda x, form: op(x, taps, stride, "SAME", form))

    ways = [
        lambda: (conv(width), width),
        lambda: (tf.nn.relu(conv(channels) + y), channels),
        lambda: (pool(), channels),
        lambda: (y * b.weights((channels, 1, 1)) + b.operand((1, channels, 1, 1)), channels),
        lambda: (tf.pad(y, [[0, 0], [0, width], [1, 0], [0, 2]]), channels + width),
        lambda: (tf.concat([y, conv(width)], 1), channels + width),
        lambda: (tf.concat([y, tf.tanh(y)], b.choice([0, 2, -1])), channels),
        lambda: (y[:, :width, ::-1], min(width, channels)),
        lambda: (tf.split(y, [1, -1], 1)[0], 1),
        lambda: (tf.tile(y, [1, 2, 1, b.randint(1, 2)]), 2 * channels),
        lambda: (y * tf.reduce_mean(y, b.choice([[1], [2, 3], [1, 2], [3]]), True), channels),
    ]
    return b.choice(ways)()
