"""Steps that are layers of a model, other than those for images."""

import string

import tensorflow as tf

from tests.differential.steps import UNARY


def finish(b, tensor, shape):
    """What tends to follow a layer."""

    def per_channel():
        return b.weights(shape[-1:])

    def bias(y):
        return tf.nn.bias_add(y, per_channel())

    def residual(y):
        return y + b.operand(b.broadcastable(shape))

    links = [link for link, odds in ((bias, 0.5), (residual, 0.3)) if b.chance(odds)]
    if b.chance(0.25):
        others = [lambda y: y - per_channel(), lambda y: y * per_channel()]
        links = b.choices([bias, residual, *others], k=b.randint(2, 4))
    for link in links:
        tensor = link(tensor)
    return b.choice(UNARY)(tensor) if b.chance(0.5) else tensor


def dense(b, x):
    if x.rank < 2:
        return None
    depth, width = x.shape[-1], b.size()
    shape = (*x.shape[:-1], width)
    way = b.randrange(5)
    if way == 0:
        y = tf.tensordot(x.tensor, b.weights((depth, width)), [[x.rank - 1], [0]])
    elif way == 1:
        y = tf.matmul(x.tensor, b.weights((width, depth)), transpose_b=True)
    elif way == 2:
        rows = tf.reshape(x.tensor, [-1, depth]) @ b.weights((depth, width))
        y = tf.reshape(rows, [*b.sizes(x)[:-1], width])
    elif way == 3:
        y = tf.einsum("...c,cd->...d", x.tensor, b.weights((depth, width)))
    else:
        y = finish(b, x.tensor @ b.weights((depth, width)), shape)
        y = y * (x.tensor @ b.weights((depth, width)))
    return finish(b, y, shape)


def product(b, x):
    if x.rank < 2:
        return None
    left, right = b.chance(0.3), b.chance(0.3)
    matrix = (x.shape[-2 if left else -1], b.size())
    other = b.operand((*b.broadcastable(x.shape[:-2]), *matrix[:: -1 if right else 1]))
    y = tf.matmul(x.tensor, other, left, right)
    return tf.linalg.matrix_transpose(y) if b.chance(0.3) else y


def einsum(b, x):
    own = list(string.ascii_lowercase[: x.rank])
    sizes = dict(zip(own, x.shape, strict=True)) | {"y": b.size(), "z": b.size()}
    shared, new = b.some(own), b.some(["y", "z"])
    other = b.shuffled(shared + new)
    summed = b.some(shared)
    output = b.shuffled([label for label in own + new if label not in summed])
    operands = [(own, x.tensor), (other, b.operand([sizes[label] for label in other]))]
    (first, p), (second, q) = b.shuffled(operands)
    equation = f"{''.join(first)},{''.join(second)}->{''.join(output)}"
    return tf.raw_ops.Einsum(inputs=[p, q], equation=equation)


def norm(b, x):
    if x.rank == 0:
        return None
    axes = b.choice([[-1], [-1], [x.rank - 1], list(range(x.rank))[-2:], [0]])
    y = x.tensor + b.operand(x.shape) if b.chance(0.3) else x.tensor

    def mostly(usual):
        return b.operand(x.shape) if b.chance(0.08) else usual

    def mean(values):
        return tf.reduce_mean(values, axes, keepdims=True)

    gamma, beta, centre = b.weights(x.shape[-1:]), b.weights(x.shape[-1:]), mean(mostly(y))
    way = b.randrange(6)
    spread = mean(y * y if way == 0 else tf.math.squared_difference(mostly(y), centre)) + 0.3
    scale, y = tf.math.rsqrt(spread) * gamma, mostly(y)
    return [
        lambda: y * scale,
        lambda: (y - centre) * scale + beta,
        lambda: y * scale + (beta - centre * scale),
        lambda: y * scale + (-centre * scale + beta),
        lambda: y * scale - (beta - centre * scale),
        lambda: gamma * (y - centre) / tf.sqrt(spread),
    ][way]()


def mask_scores(b, scores, shape):
    way, sizes = b.randrange(6), tf.unstack(tf.shape(scores), len(shape))
    if way == 0:
        return scores * 0.5 + b.operand(b.broadcastable(shape))
    if way == 1:
        return tf.where(b.operand(b.broadcastable(shape)) > 0.123, scores, -30.0)
    if way == 2:
        causal = tf.cast(tf.range(sizes[-2])[:, None] >= tf.range(sizes[-1]), scores.dtype)
        return scores * causal - 30 * (1 - causal)
    if way == 3:
        causal = tf.linalg.band_part(tf.ones(sizes[-2:], tf.bool), -1, 0)
        padding = b.ids((*shape[:-2], 1, shape[-1]), 2)
        both = tf.minimum(tf.broadcast_to(tf.cast(causal, padding.dtype), sizes), padding)
        return tf.where(tf.cast(both, tf.bool), scores, -30.0)
    if way == 4:
        rows = tf.shape(b.operand(shape[-2:-1]))[0]
        return scores + tf.tile(b.operand((1, shape[-1])), [rows, 1])
    return scores


def attention(b, x):
    if x.rank < 2:
        return None
    *lead, queries, depth = x.shape
    keys = b.size()
    repeats = 2 if lead and lead[-1] % 2 == 0 and b.chance(0.4) else 1
    past = b.randrange(keys) if keys and b.chance(0.3) else None
    folded = x.rank == 4 and b.chance(0.3)

    def sequence(width):
        heads = [*lead[:-1], lead[-1] // repeats] if lead else []
        if past is not None:
            parts = [b.operand((*heads, length, width)) for length in (past, keys - past)]
            y = tf.concat(parts, -2)
        else:
            order = b.shuffled(range(x.rank)) if b.chance(0.4) else list(range(x.rank))
            stored = [(*heads, keys, width)[order.index(axis)] for axis in range(x.rank)]
            y = tf.transpose(b.operand(stored), order)
        return tf.repeat(y, repeats, x.rank - 3) if repeats > 1 else y

    def fold(y):
        return tf.reshape(y, [-1, tf.shape(y)[2], tf.shape(y)[3]]) if folded else y

    scores = tf.matmul(fold(x.tensor), fold(sequence(depth)), transpose_b=True)
    if folded:
        scores = tf.reshape(scores, [*b.sizes(x)[:-1], tf.shape(scores)[-1]])
    weights = tf.nn.softmax(fold(mask_scores(b, scores, (*lead, queries, keys))))
    if b.chance(0.2):
        weights = b.choice(UNARY)(weights)
    y = weights @ fold(sequence(b.size()))
    return y * tf.reduce_sum(scores) * 0.1 if b.chance(0.1) else y


def lookup(b, x):
    batch, bag, width = x.shape[0] if x.rank else 2, b.randint(1, 3), b.randint(1, 9)
    parts = []
    for _ in range(b.randint(1, 3)):
        table, rows = b.weights((7, width)), b.ids((batch, bag), 7)
        way = b.randrange(6)
        if way == 0:
            rows = tf.where(rows - 7 < 0, rows - 7 + 7, rows - 7)
        if way == 1:
            segments = tf.range(batch * bag) // bag
            pool = b.choice([tf.sparse.segment_sum, tf.sparse.segment_sqrt_n])
            distinct, places = tf.unique(tf.reshape(rows, [-1]))
            parts.append(pool(tf.gather(table, distinct), places, segments))
        elif way == 2:
            parts.append(b.operand((batch, width)))
        else:
            pool = b.choice([tf.reduce_sum, tf.reduce_mean, tf.reduce_max])
            parts.append(pool(tf.gather(table, rows), 1))
    if b.chance(0.2):
        return tf.concat([part[:, None] for part in parts], 1)
    return b.choice([tf.concat, tf.stack])(parts, b.choice([0, 1, -1]))
