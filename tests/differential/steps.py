"""What random graphs are made of: the patterns that we rewrite, and their near misses.

A step takes a `Builder` and a value, and gives a tensor, or None if the value does not suit it. It
runs once eagerly and once in a graph, and must make the same random choices both times.
"""

import math
import string

import tensorflow as tf

UNARY = [
    tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.tanh, tf.sigmoid, tf.negative, tf.abs,
    tf.math.erf, tf.nn.softplus, tf.identity, tf.stop_gradient,
    lambda x: tf.nn.leaky_relu(x, 2.0),
    lambda x: x * tf.sigmoid(x),
    lambda x: x * x,
    lambda x: -x * 0.5,
    lambda x: x * 1 + 0,
    lambda x: 1 / tf.sqrt(tf.abs(x) + 1),
    lambda x: tf.maximum(x, x * 0.25),
]  # fmt: skip
BINARY = [
    tf.add, tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tf.math.squared_difference,
    lambda x, y: x / (tf.abs(y) + 1),
    lambda x, y: tf.where(x > 0.123, x, y),
    lambda x, y: tf.sigmoid(x) * y,
    lambda x, y: x * tf.cast(y <= 0.123, x.dtype),
]  # fmt: skip


def unary(b, x):
    return b.choice(UNARY)(x.tensor)


def binary(b, x):
    operands = b.sample([x.tensor, b.operand(b.broadcastable(x.shape))], 2)
    return b.choice(BINARY)(*operands)


def add_n(b, x):
    return tf.add_n([x.tensor, b.operand(x.shape), b.operand(x.shape)])


def finish(b, tensor, shape):
    """What tends to follow a layer."""
    if b.chance(0.5):
        tensor = tf.nn.bias_add(tensor, b.weights(shape[-1:]))
    if b.chance(0.3):
        tensor = tensor + b.operand(b.broadcastable(shape))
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
        if b.chance(0.3):
            mean, variance, offset = (b.weights([width]) for _ in range(3))
            y = tf.nn.batch_normalization(y, mean, variance * variance, offset, None, 0.5)
        y = finish(b, y, (width,))
        if b.chance(0.15):
            y *= tf.sigmoid(tf.reduce_mean(y, [1, 2], keepdims=True))
    return y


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


def foreign(b, x):
    """Ops that stay with TensorFlow, and so cut regions."""
    return b.choice([tf.sin, tf.math.atan, lambda y: tf.cumsum(y) if x.rank else y])(x.tensor)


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

    count, open_shapes = b.ids((), 4), (tf.TensorShape([]), tf.TensorShape([None] * x.rank))
    first = tf.constant(0, count.dtype), x.tensor
    if b.chance(0.5):
        return tf.while_loop(lambda i, _: i < count, step, first, open_shapes)[1]

    def same_shape(i, state):
        i, result = step(i, state)
        result.set_shape(state.shape)
        return i, result

    return tf.while_loop(lambda i, _: i < count, same_shape, first)[1]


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
    w.assign(w * 0.5 + 0.1)
    return before @ w


PLAIN = [
    unary, binary, binary, add_n, dense, dense, product, einsum, view, view, transpose, part, join,
    repeat, reduce, softmax, positions, norm, attention, attention, conv, lookup, foreign,
    control_edge,
]  # fmt: skip
ALL = [*PLAIN, *PLAIN, loop, scan, branch, write]
