"""A batch is shared out among threads only where its examples do not meet."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, kernel_calls
from tests.support.graphs import as_graph, random
from tests.support.rewrites import check, ids, weight
from zentf import _library

# Calls are planned for a cluster of so many cores, whatever this machine has.
THREADS = 4
# Enough for a shard on every thread. The odd example makes them unequal.
BATCH = 64 * THREADS + 1
X, W = random(BATCH, 4, 128), random(128, 128) / 11


@pytest.fixture(autouse=True)
def cluster():
    with _library.rehearsal((1, 1, THREADS)):
        yield


def shards_of(after, *more, shapes="batch"):
    """Check `after` on the result of a layer that is worth sharding, and count the layer's runs."""
    with kernel_calls() as calls:
        outcome = check(
            lambda x, w, *rest: after(x @ w, *rest), X, tf.Variable(W), *more, shapes=shapes
        )
    assert outcome.regions == 1
    return calls["_ZentfMatMul"] // outcome.steps["MatMul"]


def batch_of(y):
    return tf.shape(y)[0]


def like(y, *shape):
    return tf.constant(random(*shape) / 8, y.dtype)


def images(y):
    return tf.reshape(y, [-1, 4, 4, 32])


def as_one_image(layer):
    """The examples become the rows of an image."""
    return lambda y: layer(y[None])[0]


def conv(x):
    return tf.nn.conv2d(x, like(x, 3, 3, x.shape[-1], 4), 1, "SAME")


def depthwise(x):
    return tf.nn.depthwise_conv2d(x, like(x, 3, 3, x.shape[-1], 1), [1] * 4, "SAME")


def transposed(x):
    sizes = [tf.shape(x)[0], tf.shape(x)[1], 8, 4]
    return tf.nn.conv2d_transpose(x, like(x, 3, 3, 4, x.shape[-1]), sizes, [1, 2], "SAME")


def max_pool(x):
    return tf.nn.max_pool2d(x, 3, 1, "SAME")


def avg_pool(x):
    return tf.nn.avg_pool2d(x, 3, 1, "SAME")


def norm(y, axes):
    mean, variance = tf.nn.moments(y, axes, keepdims=True)
    return (y - mean) * tf.math.rsqrt(variance + 1e-3)


def batch_last(layer):
    return lambda y: tf.transpose(layer(tf.transpose(y, [1, 2, 0])), [2, 0, 1])


def three_times(step):
    """The count is not a constant, so that the loop stays one."""

    def loop(y):
        count = tf.shape(y)[1] - 1
        return tf.while_loop(lambda i, _: i < count, lambda i, z: (i + 1, step(z)), (0, y))[1]

    return loop


def over_time(step):
    def scan(y):
        states = tf.scan(lambda h, item: tf.tanh(step(h) + item), tf.transpose(y, [1, 0, 2]))
        return tf.transpose(states, [1, 0, 2])

    return scan


APART = {
    "conv": lambda y: conv(images(y)),
    "depthwise": lambda y: depthwise(images(y)),
    "conv_chain": lambda y: depthwise(tf.nn.relu(conv(images(y)))),
    "transposed_conv": lambda y: transposed(images(y)),
    "max_pool": lambda y: max_pool(images(y)),
    "avg_pool": lambda y: avg_pool(images(y)),
    "bilinear": lambda y: tf.image.resize(images(y), [6, 7]),
    "nearest": lambda y: tf.image.resize(images(y), [6, 7], "nearest"),
    "antialiased": lambda y: tf.cast(tf.image.resize(images(y), [3, 2], antialias=True), y.dtype),
    "spectrum": lambda y: tf.abs(tf.signal.rfft(y)),
    "frames": lambda y: tf.abs(tf.signal.stft(y, 24, 8, 32)),
    "norm": lambda y: norm(y, [2]),
    "norm_of_two_axes": lambda y: norm(y, [1, 2]),
    "sum": lambda y: tf.reduce_sum(y, [1, 2]),
    "expand_and_squeeze": lambda y: tf.squeeze(tf.nn.softmax(tf.expand_dims(y, 0)), 0),
    "transpose": lambda y: tf.transpose(y, [0, 2, 1]),
    "slice": lambda y: tf.slice(y, [0, 1, 8], [-1, 2, 64]),
    "strided_slice": lambda y: y[:, ::2, 3:],
    "tile": lambda y: tf.tile(y, [1, 2, 1]),
    "broadcast": lambda y: tf.broadcast_to(y[:, :1], [batch_of(y), 3, 128]),
    "broadcast_of_a_constant": lambda y: tf.concat(
        [y, tf.broadcast_to(like(y, 1, 128), [batch_of(y), 1, 128])], 1
    ),
    "fill": lambda y: tf.concat([y, tf.fill([batch_of(y), 1, 128], tf.cast(2, y.dtype))], 1),
    "reverse": lambda y: tf.reverse(y, [1]),
    "pad": lambda y: tf.pad(y, [[0, 0], [1, 2], [0, 0]]),
    "concat": lambda y: tf.concat([y, y * y], 1),
    "split": lambda y: tf.split(y, 2, 2),
    "uneven_split": lambda y: tf.split(y, [1, 3], 1),
    "gather": lambda y: tf.gather(y, [3, 0, 0], axis=1),
    "pack": lambda y: tf.stack([y, y * y], 1),
    "unpack": lambda y: tf.unstack(y, axis=1),
    "loop": three_times(lambda z: tf.tanh(z) + 1),
    "list": over_time(lambda h: h * 0.5),
    "softmax": tf.nn.softmax,
    "pooled": lambda y: (y, tf.reduce_mean(y, 1)),
    "rows": lambda y: tf.reshape(tf.nn.softmax(tf.reshape(y, [-1, 128])), [-1, 512]),
    "time_major": lambda y: tf.reduce_max(tf.transpose(y, [1, 0, 2]), 0),
    "attention": lambda y: tf.nn.softmax(tf.matmul(y, y, transpose_b=True) / 128) @ y,
}


@pytest.mark.parametrize("case", APART)
def test_examples_that_stay_apart(case):
    assert shards_of(APART[case]) == THREADS


def test_a_slice_of_an_axis_of_unknown_length_keeps_them_apart():
    assert shards_of(lambda y: y[:, 1:] - y[:, :-1], shapes=[[None, None, 128]]) == THREADS


def column(y, integers):
    return tf.cast(integers, y.dtype)[..., None]


# Each also takes four ids for every example.
APART_WITH_IDS = {
    "lookup": lambda y, rows: y + tf.gather(like(y, 9, 128), rows),
    "bags": lambda y, rows: y[:, 0] + tf.reduce_mean(tf.gather(like(y, 9, 128), rows), 1),
    "cast": lambda y, rows: (y * column(y, rows), tf.cast(rows, tf.int64)),
    "integers": lambda y, rows: y * column(y, tf.maximum(rows * 5 % 7, rows // 2) - 1),
    "mask": lambda y, rows: tf.where(((rows > 2) & (rows < 7))[..., None], y, -y),
}
MIXED_WITH_IDS = {
    "lookup": lambda y, rows: y + tf.gather(y[:, 0], rows),
    "bags": lambda y, rows: y + tf.reduce_mean(tf.gather(like(y, 9, 128), rows), 0),
    "segments": lambda y, rows: (
        y[:, 0] + tf.math.segment_sum(y[:, 1], tf.range(batch_of(y)) // 2 * 2)
    ),
    "cast": lambda y, rows: y * column(y, tf.size(rows)),
    "integers": lambda y, rows: y * column(y, (rows + batch_of(rows)) % 7),
    "mask": lambda y, rows: tf.where((rows > rows[:1])[..., None], y, -y),
}


@pytest.mark.parametrize("case", APART_WITH_IDS)
def test_ids_that_stay_apart(case):
    assert shards_of(APART_WITH_IDS[case], ids(BATCH, 4, below=9)) == THREADS


@pytest.mark.parametrize("case", MIXED_WITH_IDS)
def test_ids_that_meet(case):
    assert shards_of(MIXED_WITH_IDS[case], ids(BATCH, 4, below=9)) == 1


MIXED = {
    "spectrum": batch_last(lambda y: tf.signal.irfft(tf.signal.rfft(y)[..., ::-1], [BATCH])),
    "conv": as_one_image(conv),
    "depthwise": as_one_image(depthwise),
    "conv_chain": as_one_image(lambda x: depthwise(tf.nn.relu(conv(x)))),
    "transposed_conv": as_one_image(transposed),
    "max_pool": as_one_image(max_pool),
    "avg_pool": as_one_image(avg_pool),
    "resize": as_one_image(lambda x: tf.image.resize(x[:, :8], tf.shape(x)[1:3])),
    "norm": batch_last(lambda z: norm(z, [2])),
    "norm_of_all_axes": lambda y: norm(y, [0, 1, 2]),
    "max": lambda y: y - tf.reduce_max(y, 0, keepdims=True),
    "attention": lambda y: (
        tf.nn.softmax(tf.matmul(y[:, 0], y[:, 1], transpose_b=True) / 128) @ y[:, 2]
    ),
    "expand": lambda y: tf.reduce_max(tf.expand_dims(y[:, 0, :2], 1) * y[:, 1, :2], 1),
    "squeeze": lambda y: y + tf.squeeze(y[-1:], 0),
    "slice": lambda y: y + tf.slice(y, [1, 0, 0], [1, -1, -1]),
    "tile": lambda y: tf.tile(y[:1], [batch_of(y), 1, 1]),
    "broadcast": lambda y: tf.broadcast_to(y[:1], tf.shape(y)),
    "fill": lambda y: tf.fill(tf.shape(y), y[0, 0, 0]),
    "uneven_split": lambda y: tf.concat(tf.split(y, [1, -1])[::-1], 0),
    "gather": lambda y: y + tf.gather(y, [3]),
    "pack": lambda y: tf.reshape(tf.stack([y, y * y]), [-1, 8, 128]),
    "unpack": lambda y: tf.add(*tf.unstack(tf.reshape(y, [2, -1, 2, 128]))),
    "loop": three_times(lambda z: tf.tanh(z) + tf.reverse(z, [0])),
    "list": over_time(lambda h: tf.reverse(h, [0]) * 0.5),
    "softmax": lambda y: tf.nn.softmax(y, 0),
    "reverse": lambda y: tf.reverse(y, [0]),
    "backwards": lambda y: y[::-1],
    "centred": lambda y: y - tf.reduce_mean(y, 0),
    "first": lambda y: y + y[:1],
    "rolled": lambda y: tf.concat([y[1:], y[:1]], 0),
    "shifted": lambda y: tf.pad(y, [[1, 0], [0, 0], [0, 0]])[:-1],
    "pairs": lambda y: tf.matmul(y[:, 0], y[:, 1], transpose_b=True),
    "gram": lambda y: y[:, 0] @ tf.matmul(y[:, 0], y[:, 1], transpose_a=True),
    "reshaped": lambda y: tf.transpose(tf.reshape(y, [4, -1, 128]), [1, 0, 2]),
    "doubled": lambda y: tf.reshape(tf.tile(y, [2, 1, 1]), [-1, 8, 128]),
    "halves": lambda y: tf.concat(tf.split(tf.reshape(y, [-1, 128]), 4), 1),
    "counted": lambda y: y / tf.cast(batch_of(y), y.dtype),
    "fewer": lambda y: y / tf.cast(batch_of(y[1:]), y.dtype),
    "halved": lambda y: y * tf.cast(batch_of(y[::2]), y.dtype),
    "numbered": lambda y: y + tf.cast(tf.range(batch_of(y)), y.dtype)[:, None, None],
    "repeated": lambda y: tf.while_loop(
        lambda i, _: i < batch_of(y), lambda i, z: (i + 1, z + 1), (0, y)
    )[1],
    "scanned": lambda y: tf.scan(lambda total, row: tf.tanh(total * 0.5 + row), y),
}


@pytest.mark.parametrize("case", MIXED)
def test_examples_that_meet(case):
    assert shards_of(MIXED[case]) == 1


def test_a_shape_from_another_region_is_that_of_the_whole_batch():
    def model(x, w):
        rows = tf.stack([batch_of(x), -1])
        y = tf.nn.softmax(tf.reshape(tf.atan(x), rows))
        return tf.reshape(x * 2 + 1, rows), tf.reshape(y, [-1, tf.shape(x)[1], 128]) @ w * 100

    outcome = check(model, random(BATCH - 1, 4, 128), tf.Variable(W), shapes=[[None, None, 128]])
    assert outcome.steps["Softmax"] == 1


def test_a_list_that_holds_mixed_examples_from_an_earlier_iteration():
    def model(x, w):
        def body(i, items, h):
            items = items.write(i + 1, h)
            earlier = items.read(i)
            return i + 1, items.write(i + 1, h - tf.reduce_mean(h, 0)), tf.tanh(earlier @ w) + x

        items = tf.TensorArray(x.dtype, 5, clear_after_read=False, element_shape=[None, 128])
        return tf.while_loop(lambda i, *_: i < 4, body, (0, items, x))[2]

    x = X[:, 0]
    expected = x
    for _ in range(2):
        expected = np.tanh((expected - expected.mean(0)) @ W) + x
    assert check(model, x, tf.Variable(W), expected=expected).steps["Loop"] == 1


def test_a_recurrence_with_weights():
    def model(x, w):
        return over_time(lambda h: h @ w)(x)

    with kernel_calls() as calls:
        check(model, X, tf.Variable(W))
    assert calls["_ZentfLoop"] == THREADS


def test_a_batch_that_does_not_repay_a_second_shard():
    with kernel_calls() as calls:
        check(tf.matmul, X[:8], tf.Variable(W))
    assert calls["_ZentfMatMul"] == 1


def test_ids_into_the_batch():
    assert shards_of(tf.gather, ids(BATCH, below=BATCH)) == 1


def test_an_input_whose_batch_is_one_broadcasts():
    shards_of(tf.add, random(1, 4, 128))


def test_errors_are_those_of_the_whole_batch():
    w, table = tf.Variable(W), weight(9, 128)

    def model(x, rows):
        return x @ w + tf.gather(table, rows, name="culprit")

    rows = ids(BATCH, 4, below=9)
    graph = as_graph(model, X, rows, shapes="batch")
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"\[{BATCH}, ?4, ?128\]"):
        graph(X, rows[:-2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="culprit"):
        graph(X, np.concatenate([rows[1:], rows[:1] + 9]))
    assert_close(graph(X, rows), model(X, rows))


def test_equal_shards_are_expected_to_keep_every_core_busy():
    x, w = tf.constant(X[:-1]), tf.Variable(W)

    @tf.function(input_signature=[tf.TensorSpec([None, *X.shape[1:]])])
    def layers(x):
        return tf.nn.relu(tf.nn.relu(tf.nn.relu(x @ w) @ w) @ w) @ w

    for _ in range(2):  # The first call packs the weights.
        with _library.rehearsal((1, 1, THREADS)) as forecast:
            layers(x)
    steps = [step for step in forecast["steps"] if "MatMul" in step["op"]]
    assert {step["shards"] for step in steps} == {THREADS}
    busy, elapsed = (sum(step[key] for step in steps) for key in ("busy_cycles", "cycles"))
    assert busy / elapsed > 0.9 * THREADS
