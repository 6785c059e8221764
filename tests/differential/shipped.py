"""Steps of retrieval, recommenders, video and diffusion models. See `steps`."""

import numpy as np
import tensorflow as tf

from tests.differential.layers import finish


def function(b, x):
    functions = [
        lambda y: tf.math.log1p(tf.abs(y)),
        lambda y: tf.math.expm1(tf.tanh(y)),
        lambda y: tf.tan(tf.tanh(y)),
        lambda y: tf.sign(y - 0.123),
        lambda y: (y + 0.123) // 0.75,
        lambda y: tf.where(tf.math.is_finite(y) & ~tf.math.is_nan(y) | tf.math.is_inf(y), y, -y),
        lambda y: tf.math.multiply_no_nan(y, b.operand(x.shape)),
        lambda y: tf.reduce_prod(tf.tanh(y), b.some(range(x.rank)), b.chance(0.5)),
    ]
    return b.choice(functions)(x.tensor)


def rearrange(b, x):
    way = b.randrange(4)
    if x.rank == 0 or 0 in x.shape:
        return None
    if way == 0:
        return tf.roll(x.tensor, b.randint(-9, 9), b.randrange(x.rank))
    if way == 1:
        y = x.tensor if x.rank == 4 else b.operand((b.size(), 2, 4, 8))
        return b.choice([tf.nn.depth_to_space, tf.nn.space_to_depth])(y, 2)
    pads = [[b.randrange(min(size, 3)) for _ in range(2)] for size in x.shape]
    return tf.pad(x.tensor, pads, b.choice(["REFLECT", "SYMMETRIC", "CONSTANT"]), 0.5)


def retrieve(b, x):
    if x.rank < 2 or np.prod(x.shape[:-1]) > 30:
        return None
    columns = b.choice([9, 2100])
    scores = x.tensor @ b.weights((x.shape[-1], columns))
    return tf.math.top_k(
        scores + b.weights([columns]) if b.chance(0.5) else scores, b.randint(1, 9)
    ).values


def group_norm(b, x):
    if x.rank < 3 or 0 in x.shape:
        return None
    last = b.choice([[], [x.rank - 1]])
    axes = b.choice([[*range(1, x.rank - 1 - len(last)), *last]] * 4 + [b.some(range(x.rank))])
    mean = tf.reduce_mean(x.tensor, axes, True)
    variance = tf.reduce_mean(tf.math.squared_difference(x.tensor, mean), axes, True)
    gamma, beta = (b.weights(x.shape[-1 - len(last) :]) for _ in range(2))
    return b.choice([tf.identity, tf.nn.relu])(
        tf.nn.batch_normalization(x.tensor, mean, variance, beta, gamma, 0.5)
    )


def volume(b, x):
    shape = (
        x.shape
        if x.rank == 5 and all(x.shape)
        else (b.size(), *b.choices(range(3, 6), k=3), b.randint(1, 5))
    )
    y = x.tensor if shape == x.shape else b.operand(shape)
    taps, strides = b.choices([1, 2, 2, 3], k=3), b.choices([1, 1, 2], k=3)
    width, padding, way = b.choice([1, 4, 17]), b.choice(["SAME", "VALID"]), b.randrange(4)
    if way == 0:  # The op has no kernel for the reference.
        if y.dtype == tf.float64:
            return pooled_by_frames(
                b.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d]), y, taps, strides, padding
            )
        return b.choice([tf.nn.max_pool3d, tf.nn.avg_pool3d])(y, taps, strides, padding)
    if way == 1:
        sizes = tf.shape(y) * [1, *strides, 0] + [0, 0, 0, 0, width]
        y = tf.nn.conv3d_transpose(y, b.weights((*taps, width, shape[-1])), sizes, strides)
    else:
        y = tf.nn.conv3d(y, b.weights((*taps, shape[-1], width)), [1, *strides, 1], padding)
    return finish(b, y, (width,))


def pooled_by_frames(pool, y, taps, strides, padding):
    n, depth, *frame = y.shape
    y = pool(tf.reshape(y, [n * depth, *frame]), taps[1:], strides[1:], padding)
    _, height, width, channels = y.shape
    y = tf.reshape(y, [n, depth, height * width, channels])
    y = pool(y, (taps[0], 1), (strides[0], 1), padding)
    return tf.reshape(y, [n, y.shape[1], height, width, channels])


def sparse_lookup(b, x):
    table = x.tensor if x.rank == 2 and all(x.shape) else None
    size, rows, count = x.shape[0] if table is not None else 7, b.randint(1, 5), b.randint(0, 12)
    table = b.weights((size, b.randint(1, 20))) if table is None else table
    ids, bags = (
        tf.cast(b.ids([count], size + 1), tf.int64) - 1,
        tf.cast(b.ids([count], rows), tf.int64),
    )
    way = b.randrange(3)
    if way == 0:
        return tf.math.unsorted_segment_sum(tf.gather(table, tf.abs(ids) % size), bags - 1, rows)
    combiner, default_id = b.choice(["sum", "mean", "sqrtn"]), b.choice([None, size - 1])
    if way == 1:
        splits = b.new("fed", np.sort([0, *b.generator().integers(0, count + 1, rows), count]))
        ragged = tf.RaggedTensor.from_row_splits(ids, splits, validate=False)
        if b.chance(0.5):
            return tf.reduce_sum(tf.gather(table, tf.abs(ragged) % size), 1)
        return tf.nn.safe_embedding_lookup_sparse(table, ragged, None, combiner, default_id)
    indices, weights = (
        tf.stack([bags, tf.range(count, dtype=tf.int64)], 1),
        b.new("fed", b.normal([count])),
    )
    ids, weights = (tf.SparseTensor(indices, each, [rows, 12]) for each in (ids, weights))
    return tf.nn.safe_embedding_lookup_sparse(
        table, ids, b.choice([None, weights]), combiner, default_id
    )


def encode(b, x):
    if x.rank != 2:
        return None
    rows, depth, dtype, way = x.shape[0], b.choice([5, 70]), x.tensor.dtype, b.randrange(3)
    if way == 0:
        buckets = tf.raw_ops.Bucketize(
            input=b.new("fed", b.normal([rows])), boundaries=[-1, 0, 0.5]
        )
        hot = tf.one_hot(buckets - 1, depth, dtype=dtype)
    elif way == 1:
        ids = b.ids([rows, 3], depth + 1)
        hot = tf.math.bincount(ids, None, depth, depth, dtype, axis=-1, binary_output=b.chance(0.5))
    else:
        splits = tf.range(rows + 1, dtype=tf.int64) * 2
        ragged = tf.RaggedTensor.from_row_splits(b.ids([2 * rows], depth), splits, validate=False)
        hot = tf.math.bincount(ragged, None, depth, depth, dtype, axis=-1, binary_output=True)
    joined = tf.concat(b.shuffled([x.tensor, hot]), 1)
    return joined @ b.weights((x.shape[1] + depth, b.size()))
