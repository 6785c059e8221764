"""Steps for what surrounds a network: padding, caches, sound, photos and boxes. See `steps`."""

import numpy as np
import tensorflow as tf

from tests.differential.images import image_of
from tests.support.caches import update

WIDTH = 32


def padding_mask(b, examples, positions):
    """Mostly prefixes. Some texts have holes, are padded on the left, or have no token at all."""
    generator = b.generator()
    mask = np.arange(positions) < generator.integers(b.chance(0.7), positions + 1, (examples, 1))
    if b.chance(0.3):
        mask &= generator.random(mask.shape) < 0.8
    return b.new("fed", np.int32(mask[:, ::-1] if b.chance(0.2) else mask))


def padded_encoder(b, x):
    examples, positions, heads = b.size() or 1, b.randint(2, 12), b.choice([1, 2, 4])
    y, mask = b.operand((examples, positions, WIDTH)), padding_mask(b, examples, positions)
    seen = tf.cast(mask, y.dtype)

    def split(z):
        return tf.transpose(tf.reshape(z, [-1, positions, heads, WIDTH // heads]), [0, 2, 1, 3])

    for _ in range(b.randint(1, 2)):
        q, k, v = (split(y @ b.weights((WIDTH, WIDTH))) for _ in range(3))
        scores, visible = tf.matmul(q, k, transpose_b=True) / 4, mask[:, None, None] > 0
        if b.chance(0.3):
            visible &= tf.range(positions) <= tf.range(positions)[:, None]
        if b.chance(0.2):
            visible &= mask[:, None, :, None] > 0
        weights = tf.nn.softmax(tf.where(visible, scores, b.choice([-1e9, -1e4, -150, -3])))
        if b.chance(0.3):
            weights *= tf.cast(visible, y.dtype)
        y += tf.reshape(tf.transpose(weights @ v, [0, 2, 1, 3]), [-1, positions, WIDTH])
        if b.chance(0.7):
            y *= tf.math.rsqrt(tf.reduce_mean(y * y, -1, keepdims=True) + 0.01)
        if b.chance(0.2):
            y += b.operand(b.broadcastable((examples, positions, WIDTH))[-3:])
        y = b.choice([tf.tanh, tf.nn.relu, tf.nn.gelu, tf.math.atan])(y @ b.weights((WIDTH, WIDTH)))
    return b.choice(
        [
            lambda: tf.reduce_sum(y * seen[..., None], 1),
            lambda: tf.reduce_mean(y * seen[..., None]),
            lambda: seen[:, None] @ y,
            lambda: tf.where(mask[..., None] > 0, y, 0.5),
            lambda: tf.where(mask[..., None] > 0, 0.5, y),
            lambda: y[:, b.choice([0, -1])],
            lambda: tf.gather(y, b.ids([examples], positions), axis=1, batch_dims=1),
            lambda: y[:, 0] + tf.reduce_sum(y, 1),
        ]
    )()


def stacked_cache(b, x):
    """Parts are cut from a stack, updated, read, and stacked again, at times in another order."""
    layers, room, width = b.randint(1, 3), b.randint(2, 6), b.randint(1, 5)
    axis, examples = b.randint(0, 1), b.size() or 1
    cache = b.operand(
        (layers, examples, room, width) if axis == 0 else (examples, layers, room, width)
    )
    y, at = b.operand((examples, 1, width)), b.ids([], room)
    parts = tf.unstack(cache, layers, axis)
    for i in b.shuffled(range(layers)):
        old = parts[i]
        parts[i] = update(old, y, at)
        keys, values = (b.choice([parts[i], parts[i], old, parts[0]]) for _ in range(2))
        y = tf.nn.softmax(tf.matmul(y, keys, transpose_b=True)) @ values
    stack = tf.stack(parts[::-1] if b.chance(0.2) else parts, axis)
    return stack + tf.reduce_sum(y) + (cache if b.chance(0.2) else 0)


def spectrum(b, x):
    if x.rank == 0 or 0 in x.shape:
        return None
    y, length = x.tensor, b.choice([x.shape[-1], b.randint(1, 26)])
    if b.chance(0.25):
        return tf.signal.dct(
            tf.ensure_shape(y, [None] * (x.rank - 1) + [x.shape[-1]]), b.randint(2, 4)
        )
    if b.chance(0.3):
        y = tf.signal.frame(y, b.randint(1, x.shape[-1]), b.randint(1, 3), b.chance(0.5))
    z = tf.signal.rfft(y, [length])
    if b.chance(0.4):
        z = b.choice([tf.math.conj, tf.square, tf.negative, lambda z: z[..., ::-1]])(z) + z
    back = b.randint(1, 26)
    return b.choice([tf.abs, tf.math.real, tf.math.imag, lambda z: tf.signal.irfft(z, [back])])(z)


def resample(b, x):
    y, channels = image_of(b, x)
    if channels == 0 or 0 in x.shape:
        return None
    dtype, size = y.dtype, (b.randint(1, 9), b.randint(1, 9))
    if b.chance(0.3):
        y = tf.cast(b.ids((2, b.randint(1, 20), b.randint(1, 20), 3), 256), tf.uint8)
    if b.chance(0.3):
        count = b.size()
        boxes = tf.cast(b.new("fed", 0.5 + b.normal((count, 4)) / 3), tf.float32)
        y = tf.image.crop_and_resize(y, boxes, tf.zeros([count], tf.int32), size, "bilinear", 2)
    else:
        method = b.choice(["bilinear", "bicubic", "area", "lanczos3", "gaussian", "mitchellcubic"])
        y = tf.image.resize(y, size, method, antialias=b.chance(0.5))
    return tf.cast(y, dtype)


def suppress(b, x):
    """Boxes and scores are whole numbers, so that ties and thresholds are the same in float64."""
    count, classes = b.randint(1, 12), b.randint(1, 3)
    boxes = tf.cast(b.ids((count, 4), 5), tf.float32)
    scores = tf.cast(b.ids((count, classes), b.choice([3, 1000])), tf.float32)
    if b.chance(0.5):
        found = tf.image.combined_non_max_suppression(
            boxes[None, :, None],
            scores[None],
            b.randint(1, 4),
            b.randint(1, 6),
            0.3,
            0.5,
            False,
            False,
        )
        return tf.cast(found[b.randrange(3)], x.tensor.dtype)
    taken = tf.image.non_max_suppression(boxes, scores[:, 0], b.randint(0, 6), 0.3)
    if b.chance(0.3):
        taken = tf.math.top_k(tf.cast(scores[:, 0], tf.int32), b.randint(1, count)).indices
    return tf.gather_nd(b.operand((count, 3)), taken[:, None])
