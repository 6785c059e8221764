"""What random graphs are made of: the patterns that we rewrite, and their near misses.

A step takes a `Builder` and a value, and gives a tensor, or None if the value does not suit it. It
runs once eagerly and once in a graph, and must make the same random choices both times. These are
the small steps. Others are in `layers`, `images`, `selections` and `control_flow`.
"""

import math

import tensorflow as tf

UNARY = [
    tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.tanh, tf.sigmoid, tf.negative, tf.abs,
    tf.math.erf, tf.nn.softplus, tf.identity, tf.stop_gradient,
    lambda x: tf.raw_ops.Snapshot(input=x),
    lambda x: tf.sqrt(tf.abs(x)),
    lambda x: tf.nn.leaky_relu(x, 2.0),
    lambda x: x * tf.sigmoid(x),
    lambda x: x * x,
    lambda x: -x * 0.5,
    lambda x: x * 1 + 0,
    lambda x: 1 / tf.sqrt(tf.abs(x) + 1),
    lambda x: tf.maximum(x, x * 0.25),
]  # fmt: skip
HARD_SWISH = [
    lambda x: x * tf.nn.relu6(x + 3) / 6,
    lambda x: x * (tf.nn.relu6(x + 3) * (1 / 6)),
    lambda x: x * tf.nn.relu6(x + 2),
]
BINARY = [
    tf.add, tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tf.math.squared_difference,
    lambda x, y: x / (tf.abs(y) + 1),
    lambda x, y: tf.where(x > 0.123, x, y),
    lambda x, y: tf.sigmoid(x) * y,
    lambda x, y: x * tf.cast(y <= 0.123, x.dtype),
]  # fmt: skip


def unary(b, x):
    function = b.choice(UNARY)
    return (b.choice(HARD_SWISH) if b.chance(0.05) else function)(x.tensor)


def binary(b, x):
    operands = b.sample([x.tensor, b.operand(b.broadcastable(x.shape))], 2)
    return b.choice(BINARY)(*operands)


def add_n(b, x):
    return tf.add_n([x.tensor, b.operand(x.shape), b.operand(x.shape)])


def clip(b, x):
    """`tf.clip_by_value` does not make this op. The bounds may cross."""
    shape = b.choice([(), (), x.shape])
    low, high = b.operand(shape) - 0.5, b.operand(shape) + 0.5
    return tf.raw_ops.ClipByValue(t=x.tensor, clip_value_min=low, clip_value_max=high)


def select(b, x):
    """The old Select, whose condition may be a vector that picks whole rows."""
    condition = b.operand(b.choice([(), x.shape[:1], x.shape])) > 0.123
    first, second = b.shuffled([x.tensor, b.operand(x.shape)])
    return tf.raw_ops.Select(condition=condition, x=first, y=second)


def view(b, x):
    sizes, axis = b.sizes(x), b.randint(0, x.rank)
    way = b.randrange(5)
    if way == 0:
        return tf.expand_dims(x.tensor, axis)
    if way == 1 and 1 in x.shape:
        return tf.squeeze(x.tensor, [x.shape.index(1)])
    if way == 2 and axis < x.rank and x.shape[axis] % 2 == 0:
        sizes[axis : axis + 1] = b.shuffled([sizes[axis] // 2, 2])
    elif way == 3:
        sizes = b.shuffled(sizes)
    else:
        sizes[axis : axis + 2] = [math.prod(sizes[axis : axis + 2])]
    if sizes and b.chance(0.4):
        sizes[b.randrange(len(sizes))] = -1
    return tf.reshape(x.tensor, sizes)


def transpose(b, x):
    return tf.transpose(x.tensor, b.shuffled(range(x.rank))) if x.rank else None


def part(b, x):
    if x.rank == 0:
        return None
    axis = b.randrange(x.rank)
    way = b.randrange(5)
    if way == 0:
        halves = tf.split(x.tensor, 2, axis)
        return tf.sigmoid(halves[0]) * halves[1]
    if way == 1 and x.shape[axis]:
        return b.choice(tf.unstack(x.tensor, x.shape[axis], axis))
    if way == 2:
        return tf.reverse(x.tensor, [axis])
    if way == 3:
        return tf.gather(x.tensor, b.ids([b.size()], x.shape[axis]), axis=axis)
    size = b.sizes(x)[axis]
    bounds = [None, None, 0, 1, -1, size - 1, size]
    cut = slice(b.choice(bounds), b.choice(bounds), b.choice([1, 1, 2, -1]))
    return x.tensor[(*[slice(None)] * axis, *b.choice([[cut], [cut, None], [0], [-1, ...]]))]


def join(b, x):
    activate = b.choice([tf.identity, tf.nn.relu])
    if x.rank == 0 or b.chance(0.3):
        return tf.stack([x.tensor, b.operand(x.shape)], b.randint(0, x.rank))
    axis, shape = b.randrange(x.rank), list(x.shape)
    shape[axis] = b.size()
    return tf.concat(b.shuffled([activate(x.tensor), activate(b.operand(shape))]), axis)


def repeat(b, x):
    way = b.randrange(4)
    if way == 0:
        return tf.tile(x.tensor, tf.constant([b.choice([1, 1, 2]) for _ in x.shape], tf.int32))
    if way == 1:
        return tf.broadcast_to(b.operand(b.broadcastable(x.shape)), tf.shape(x.tensor))
    if way == 2:
        return b.choice([tf.ones_like, tf.zeros_like])(x.tensor) + b.operand(x.shape[-1:])
    return tf.pad(x.tensor, [[b.randrange(2), b.randrange(2)] for _ in x.shape]) if x.rank else None


def reduce(b, x):
    axes = [axis - b.choice([0, x.rank]) for axis in b.some(range(x.rank))]
    return b.choice([tf.reduce_sum, tf.reduce_mean, tf.reduce_max])(x.tensor, axes, b.chance(0.5))


def softmax(b, x):
    return tf.nn.softmax(x.tensor, b.choice([-1, b.randrange(x.rank)])) if x.rank else None


def positions(b, x):
    """Numbers that are made from a shape."""
    if x.rank == 0:
        return None
    size, dtype = tf.shape(x.tensor)[-1], x.tensor.dtype
    counts = b.choice(
        [
            lambda: tf.range(size),
            lambda: tf.range(tf.cast(size, dtype)),
            lambda: tf.cumsum(tf.ones_like(x.tensor), -1, exclusive=b.chance(0.5)),
            lambda: tf.size(x.tensor) % 5,
            lambda: (size - 4) // 2,
        ]
    )()
    return x.tensor + tf.cast(counts, dtype) * 0.1


def foreign(b, x):
    """Ops that stay with TensorFlow, and so cut regions."""
    return b.choice([tf.math.asinh, tf.math.atan, lambda y: tf.math.atan2(y, y * y + 1)])(x.tensor)
