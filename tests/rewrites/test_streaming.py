"""A cache or a recurrent state in a variable is written in place, and nobody can tell."""

import gc
import mmap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

import zentf
from tests.call.common import observing
from tests.support import assert_close
from tests.support.caches import update
from tests.support.graphs import random
from tests.support.rewrites import watch

LAYERS, BATCH, ROOM, WIDTH = 2, 3, 300, 8
TABLE = random(5, WIDTH)
SPECS = [tf.TensorSpec((BATCH, 1, WIDTH)), tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.int32)]


def attend(x, keys, values, at):
    scores = tf.matmul(x, keys, transpose_b=True)
    return tf.nn.softmax(tf.where(tf.range(ROOM) <= at, scores, -1e9)) @ values


def stacked(cache, x, at, word):
    """As keras-hub's. Each `cache[...]` reads the variable anew."""
    layers = []
    for i in range(LAYERS):
        keys, values = update(cache[:, i][:, 0], x, at), update(cache[:, i][:, 1], 2 * x, at)
        x = tf.tanh(attend(x, keys, values, at) + 1)
        layers.append(tf.stack([keys, values], 1))
    cache.assign(tf.stack(layers, 1))
    return tf.gather(tf.concat([TABLE, x[0]], 0), word) + x  # A bad word fails after the updates.


def with_history(cache, x, at, word):
    """Also reads each part before its update."""
    before = tf.reduce_sum(cache[:, 1][:, 1], 1, keepdims=True)
    return stacked(cache, x, at, word) + before


def scattered(cache, x, at, word):
    places = tf.stack([tf.range(BATCH), *[tf.zeros(BATCH, tf.int32)] * 2, tf.fill([BATCH], at)], 1)
    updated = tf.tensor_scatter_nd_update(cache, places, x[:, 0])
    cache.assign(updated)
    x = attend(x, updated[:, 0, 0], updated[:, 0, 0], at)
    return tf.gather(tf.concat([TABLE, x[0]], 0), word) + x


def plainly(function):
    return function


class Chat:
    """A model, beside a twin that runs eagerly on a variable of its own."""

    def __init__(self, step=stacked, way=plainly):
        zeros = np.zeros((BATCH, LAYERS, 2, ROOM, WIDTH), np.float32)
        self.cache, self.twin, self.step = tf.Variable(zeros), tf.Variable(zeros), step
        self.graph = way(tf.function(lambda *xs: step(self.cache, *xs), SPECS, autograph=False))
        self.position = 0

    def check(self, tokens=1):
        for _ in range(tokens):
            inputs = (
                random(BATCH, 1, WIDTH, seed=self.position),
                np.int32(self.position),
                np.int32(5),
            )
            assert_close(self.graph(*inputs), self.step(self.twin, *inputs))
            self.position += 1
        assert_close(self.cache.numpy(), self.twin.numpy())

    def address(self):
        return self.cache.read_value()._numpy().ctypes.data

    def writes_in_place(self):
        self.check(2)
        before = self.address()
        self.check()
        return self.address() == before


each_way = pytest.mark.parametrize("way", [plainly, zentf.compile])


@each_way
@pytest.mark.parametrize("step", [stacked, with_history, scattered])
def test_a_cache_stays_where_it_is(step, way):
    chat = Chat(step, way)
    outcome = watch(lambda: chat.check() or 0)
    assert (outcome.regions, outcome.left) == (1, {})
    assert chat.writes_in_place()


def test_a_compiled_call_needs_no_tensorflow():
    chat = Chat(way=zentf.compile)
    chat.check(2)
    with observing() as counts:
        chat.check(3)
    assert (counts["tensorflow"], counts["regions"]) == (0, 3)


@each_way
def test_a_value_that_was_read_before_never_changes(way):
    chat = Chat(way=way)
    chat.check(3)
    kept, other = chat.cache.read_value(), tf.Variable(chat.cache)
    other.assign(kept)
    expected = np.array(kept)
    chat.check(2)
    np.testing.assert_array_equal(kept, expected)
    np.testing.assert_array_equal(other, expected)
    assert chat.writes_in_place()


@each_way
def test_old_and_new_values_may_be_returned(way):
    def step(cache, *inputs):
        old = cache.read_value()
        return [stacked(cache, *inputs), old]

    chat = Chat(step, way)
    chat.check(4)


@each_way
@pytest.mark.parametrize("step", [stacked, scattered])
def test_a_call_that_fails_leaves_the_cache_as_it_was(step, way):
    chat = Chat(step, way)
    assert chat.writes_in_place()
    with pytest.raises(tf.errors.InvalidArgumentError):
        chat.graph(random(BATCH, 1, WIDTH, seed=99), np.int32(1), np.int32(6))
    chat.check()


@each_way
@pytest.mark.parametrize(
    "write",
    [
        lambda cache, values: cache.assign(values),
        lambda cache, values: cache.assign_add(values),
        lambda cache, values: cache.scatter_nd_update([[0]], values[:1]),
        lambda cache, values: cache[0].assign(values[0]),
        lambda cache, values: tf.raw_ops.InplaceUpdate(x=cache, i=[0], v=values[:1]),
    ],
    ids=["assign", "assign_add", "scatter", "slice", "in place"],
)
def test_a_nan_that_another_op_puts_at_a_masked_position_is_seen(write, way):
    chat = Chat(way=way)
    assert chat.writes_in_place()
    values = np.zeros(chat.cache.shape, np.float32)
    values[0, 0, 1, -1] = np.nan
    for cache in (chat.cache, chat.twin):
        write(cache, values)
    chat.check(2)
    assert np.isnan(chat.cache.numpy()[0, 1, 0, chat.position - 1]).all()


def test_two_functions_share_a_cache_in_place():
    chat = Chat()
    functions = [chat.graph, zentf.compile(lambda *xs: stacked(chat.cache, *xs))]
    addresses = []
    for turn in range(8):
        chat.graph = functions[turn % 2]
        chat.check()
        addresses.append(chat.address())
    assert len(set(addresses[3:])) == 1


def test_an_assignment_that_waits_for_a_check_is_not_made_early():
    def step(cache, x, at, word):
        updated = xla.dynamic_update_slice(cache, x[:, None, None], [0, 0, 0, at, 0])
        total = tf.reduce_sum(tf.tanh(updated))
        with tf.control_dependencies([tf.debugging.check_numerics(total, "poisoned")]):
            cache.assign(updated)
        return total

    chat, x = Chat(step), random(BATCH, 1, WIDTH)
    for _ in range(3):
        chat.graph(x, 0, 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="poisoned"):
        chat.graph(x * np.nan, 1, 0)
    assert np.isfinite(chat.cache).all()


def test_parts_that_go_back_in_another_order_are_stacked_as_before():
    def step(cache, x, at, word):
        layers = [
            tf.stack([update(cache[:, i][:, half], x + i, at) for half in (1, 0)], 1)
            for i in range(LAYERS)
        ]
        cache.assign(tf.stack(layers, 1))
        return x @ TABLE.T

    chat = Chat(step)
    for cache in (chat.cache, chat.twin):
        cache.assign(random(*cache.shape))
    assert watch(lambda: chat.check(3) or 0).runs["Pack"] >= 3 * (LAYERS + 1)


def test_threads_that_share_a_cache_never_see_half_a_call():
    chat = Chat(way=zentf.compile)

    def write(number):
        chat.graph(np.full((BATCH, 1, WIDTH), number, np.float32), np.int32(0), np.int32(0))
        keys, values = chat.cache.read_value().numpy()[:, 0, :, 0].swapaxes(0, 1)
        return np.array_equal(2 * keys, values) and np.ptp(keys) == 0

    write(0)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write, range(200)))


def test_a_result_of_many_axes_does_not_repeat_the_update():
    total, w = tf.Variable(tf.zeros(WIDTH)), tf.Variable(TABLE)

    def count(x):
        total.assign(total + 1)
        return tf.reshape(x @ w, [1] * 10 + [-1])

    compiled, x = zentf.compile(count), random(1, 5)
    for _ in range(5):
        assert_close(compiled(x), (x @ TABLE).reshape([1] * 10 + [-1]))
    assert total.numpy().tolist() == [5] * WIDTH


def test_the_caches_of_deleted_variables_are_freed_by_the_next_call():
    @tf.function
    def step(cache, x):
        updated = xla.dynamic_update_slice(cache.read_value(), x, [1, 0])
        cache.assign(updated)
        return updated[:4] @ TABLE.T

    def resident_megabytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20

    def new_caches(count):
        return [tf.Variable(tf.ones((2 << 20, WIDTH))) for _ in range(count)]  # Of 64 MiB each.

    caches, x = new_caches(4), random(1, WIDTH)
    for cache in 3 * caches:
        step(cache, x)
    before = resident_megabytes()
    del caches[:3]
    gc.collect()
    step(cache, x)
    caches += new_caches(3)  # With oneDNN, TensorFlow keeps freed memory for its next tensors.
    assert resident_megabytes() < before + 128


def test_a_stateful_lstm_is_called_directly():
    def make():
        keras.utils.set_random_seed(0)
        layers = keras.layers.LSTM(6, stateful=True, name="lstm"), keras.layers.Dense(2)
        return keras.Sequential([keras.Input(batch_shape=(2, 3, 4)), *layers])

    model, twin = make(), make()
    compiled = zentf.compile(model)
    for round_ in range(2):
        with observing() as counts:
            for seed in range(5):
                x = random(2, 3, 4, seed=seed)
                assert_close(compiled(x), twin(x))
        assert counts["tensorflow"] == 1 - round_  # Only the first call of all.
        for each in (model, twin):
            each.get_layer("lstm").reset_states()


def test_an_exported_chat_keeps_its_cache(tmp_path):
    chat = Chat()
    zentf.export(chat.graph, tmp_path / "chat.zentf")
    loaded = zentf.load(tmp_path / "chat.zentf")
    for position in range(4):
        inputs = random(BATCH, 1, WIDTH, seed=position), np.int32(position), np.int32(5)
        assert_close(loaded(*inputs), stacked(chat.twin, *inputs))
        with pytest.raises(ValueError):
            loaded(inputs[0], np.int32(0), np.int32(6))
