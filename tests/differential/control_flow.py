"""Steps in which the order of execution matters."""

import tensorflow as tf


def control_edge(b, x):
    with tf.control_dependencies([b.pick().tensor]):
        return b.choice([tf.identity, tf.tanh])(x.tensor)


def squash(state, result):
    """Fold any result into a state, whose shape stays."""
    same = result.shape == state.shape
    mixed = state.tensor + (result.tensor if same else tf.reduce_sum(result.tensor) * 0.1)
    return tf.tanh(mixed)


def loop(b, x):
    body = b.block(x)

    def step(i, state):
        state = x.like(state)
        return i + 1, squash(state, body(state))

    count, open_shapes = b.ids((), 8), (tf.TensorShape([]), tf.TensorShape([None] * x.rank))
    first = tf.constant(0, count.dtype), x.tensor
    if b.chance(0.5):
        return tf.while_loop(lambda i, _: i < count, step, first, open_shapes)[1]

    def same_shape(i, state):
        i, result = step(i, state)
        result.set_shape(state.shape)
        return i, result

    return tf.while_loop(lambda i, _: i < count, same_shape, first)[1]


def idle_loop(b, x):
    """A loop of no iterations. Its body holds an invariant that would fail if it ran."""
    left, right = (b.new("fed", b.normal(shape), hidden=1) for shape in ((4, 3), (5, 2)))
    ids = b.ids([2], 3) + 4
    invariant = b.choice(
        [
            lambda: left @ right,
            lambda: left + right,
            lambda: tf.reshape(left, tf.shape(right)),
            lambda: tf.concat([left, right], 0),
            lambda: tf.gather(left, ids),
        ]
    )

    def step(i, state):
        return i + 1, tf.tanh(state + tf.reduce_sum(invariant()))

    count = b.ids((), 1)
    return tf.while_loop(lambda i, _: i < count, step, (tf.constant(0, count.dtype), x.tensor))[1]


def scan(b, x):
    if x.rank < 2 or x.shape[0] == 0:
        return None
    item = x.like(x.tensor[0], x.shape[1:])
    body = b.block(item)

    def step(state, each):
        result = squash(item.like(state), body(item.like(each)))
        result.set_shape(state.shape)
        return result

    return tf.scan(step, x.tensor, tf.zeros_like(item.tensor), reverse=b.chance(0.3))


def branch(b, x):
    first, second = b.block(x), b.block(x)
    return tf.cond(b.ids((), 2) > 0, lambda: squash(x, first(x)), lambda: squash(x, second(x)))


def write(b, x):
    """Reads of a variable on both sides of a write to it."""
    w = b.variable((x.shape[-1],) * 2) if x.rank >= 2 else None
    if w is None:
        return None
    before = x.tensor @ w
    w.assign(w * 0.5 + 0.125)
    return before @ w
