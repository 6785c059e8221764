"""Steps that choose, and those that decoders are made of. See `steps`."""

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.differential.control_flow import squash


def function(b, x):
    functions = [
        tf.sin,
        tf.cos,
        tf.reduce_min,
        lambda y: tf.nn.log_softmax(y) if x.rank else y,
        lambda y: tf.math.log(tf.abs(y) + 1),
        lambda y: tf.floor(y + 0.123) - tf.math.ceil(y - 0.321),
        lambda y: (tf.abs(y) + 0.5) ** tf.tanh(b.operand(x.shape)),
    ]
    return b.choice(functions)(x.tensor)


def fold(b, x):
    """Counts and tests of truth values, through the bits of an integer."""
    axes, keep = b.some(range(x.rank)), b.chance(0.5)
    truths = x.tensor > 0.123
    if b.chance(0.4):
        return tf.cast(b.choice([tf.reduce_any, tf.reduce_all])(truths, axes, keep), x.tensor.dtype)
    counts = b.choice([tf.reduce_sum, tf.reduce_max])(tf.cast(truths, tf.int32), axes, keep)
    bits = tf.bitwise
    mix = b.choice(
        [bits.bitwise_and, bits.bitwise_or, bits.bitwise_xor, bits.left_shift, bits.right_shift]
    )
    sign = tf.bitcast(tf.cast(1 - counts, tf.float32), tf.int32) < 0
    return tf.cast(tf.where(sign, mix(counts, 3), bits.invert(counts)), x.tensor.dtype)


def running_sum(b, x):
    return (
        tf.cumsum(x.tensor, b.randrange(x.rank), b.chance(0.5), b.chance(0.5)) if x.rank else None
    )


def best(b, x):
    """Scores that are fed have the same ties in float32 and in float64."""
    if x.rank == 0 or 0 in x.shape:
        return None
    scores = b.new("fed", b.normal(x.shape))
    way = b.randrange(4)
    if way == 0:
        return tf.math.top_k(x.tensor, b.randint(0, x.shape[-1])).values
    if way == 1:
        picks = b.choice([tf.argmax, tf.argmin])(scores, -1)
    elif way == 2 or x.rank != 2:
        picks = tf.math.top_k(scores, b.randint(1, x.shape[-1]), b.chance(0.5)).indices
    else:
        picks = tf.random.stateless_categorical(scores, 2, b.ids([2], 99))
    return tf.gather(x.tensor, picks, axis=-1, batch_dims=x.rank - 1)


def window(b, x):
    if x.rank == 0 or 0 in x.shape:
        return None
    sizes, starts = [b.randint(1, size) for size in x.shape], b.ids([x.rank], 6) - 1
    if b.chance(0.3):
        return xla.dynamic_slice(x.tensor, starts, tf.constant(sizes, starts.dtype))
    return xla.dynamic_update_slice(x.tensor, b.operand(sizes), starts)


def scatter(b, x):
    if x.rank == 0 or 0 in x.shape:
        return None
    way = b.randrange(4)
    if way == 0:
        return tf.gather(x.tensor, tf.where(b.ids(x.shape[:1], 2) > 0)[:, 0])
    places, rows = b.ids([3, 1], x.shape[0]), b.operand((3, *x.shape[1:]))
    if way == 1:
        return tf.scatter_nd(places, rows, tf.shape(x.tensor, places.dtype))
    return (tf.tensor_scatter_nd_update if way == 2 else tf.tensor_scatter_nd_add)(
        x.tensor, places, rows
    )


def band(b, x):
    if x.rank < 2:
        return None
    checked = tf.ensure_shape(x.tensor, [size if b.chance(0.5) else None for size in x.shape])
    return tf.linalg.band_part(checked, b.randint(-1, x.shape[-2]), b.randint(-1, x.shape[-1]))


def rotary(b, x):
    if x.rank < 2 or x.shape[-1] % 2:
        return None
    angles = b.operand((*b.broadcastable(x.shape[:-1]), x.shape[-1]))
    first, second = tf.split(x.tensor, 2, -1)
    halves = b.choice([[-second, first], [-second, first], [second, -first]])
    stacked = tf.reshape(tf.stack(halves, b.choice([-2, -2, -1])), tf.shape(x.tensor))
    return x.tensor * tf.cos(angles) + b.choice([stacked, tf.concat(halves, -1)]) * tf.sin(angles)


def gate(b, x):
    if x.rank < 2:
        return None
    shape = (x.shape[-1], b.size())
    return tf.sigmoid(x.tensor @ b.weights(shape)) * (x.tensor @ b.weights(shape))


def decode(b, x):
    """A loop that writes its state into a stack of caches, and may branch."""
    if 0 in x.shape or x.rank > 3:
        return None
    layers, axis, body, branches = (
        b.randint(1, 3),
        b.randint(0, x.rank + 1),
        b.block(x),
        b.chance(0.5),
    )
    first = tf.stack([b.operand((4, *x.shape)) for _ in range(layers)], axis)
    unstack = b.choice(
        [
            lambda cache: tf.unstack(cache, layers, axis),
            lambda cache: [cache[(*[slice(None)] * axis, i)] for i in range(layers)],
        ]
    )
    reads_old = b.chance(0.3)

    def step(i, cache, state):
        parts, mixed = [], state
        for old in unstack(cache):
            parts.append(xla.dynamic_update_slice(old, mixed[None], [i, *[i * 0] * x.rank]))
            mixed = tf.tanh(tf.reduce_sum(parts[-1] + old if reads_old else parts[-1], 0))
        mixed = x.like(mixed)
        further = lambda: squash(mixed, body(mixed))  # noqa: E731
        result = tf.cond(i % 2 > 0, further, lambda: mixed.tensor) if branches else further()
        stacked = tf.stack(parts, axis)
        result.set_shape(state.shape)
        stacked.set_shape(cache.shape)
        return i + 1, stacked, result

    count = b.ids((), 6)
    state = (tf.constant(0, count.dtype), first, x.tensor)
    return b.choice(tf.while_loop(lambda i, *_: i < count, step, state)[1:])
