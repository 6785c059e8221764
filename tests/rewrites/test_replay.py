"""A small loop's later iterations are replayed, with the bits of ordinary ones."""

import os
import pickle
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, run_snippet
from tests.support.graphs import random, run, run_stock

STEPS = 12
REPLAYED = STEPS - 3  # Two ordinary iterations and a measured one come first.
SEQUENCE, STATE, W = random(STEPS, 2, 6), random(2, 6), random(6, 6) / 3


def repeat(count, body, *state, open_shapes=False):
    shapes = (
        [tf.TensorShape([None] * len(np.shape(s))) for s in (0, *state)] if open_shapes else None
    )
    return tf.while_loop(
        lambda i, *_: i < count, lambda i, *s: [i + 1, *body(i, *s)], [0, *state], shapes
    )[1:]


def items(sequence):
    return tf.TensorArray(sequence.dtype, STEPS, clear_after_read=False).unstack(sequence)


def layer(kind, masked=False, **options):
    cell = getattr(keras.layers, kind)(7, return_sequences=True, **options)
    cell.build([2, STEPS, 6])
    cell.set_weights([random(*weight.shape) / 3 for weight in cell.weights])

    def model(count, sequence, x):
        mask = sequence[..., 0] > -0.5
        y = cell(tf.transpose(sequence, [1, 0, 2]), mask=tf.transpose(mask) if masked else None)
        return tf.cast(y, tf.float32)

    return model


def rotating_states(count, sequence, x):
    return repeat(count, lambda _, a, b, c: [b, c, tf.tanh(a @ W)], x, x * 2, x * 3)


def states_that_are_views_of_each_other(count, sequence, x):
    def body(_, a, b):
        return [tf.reshape(b, [2, 6]), tf.reshape(tf.tanh(a @ W), [12])]

    return repeat(count, body, x, tf.reshape(x * 2, [12]))


def a_state_that_becomes_an_invariant(count, sequence, x):
    return repeat(count, lambda _, a, b: [tf.tanh(a @ W + b), sequence[0]], x, x * 2)


def a_row_chosen_by_the_counter(count, sequence, x):
    return repeat(count, lambda i, h: [tf.tanh(h @ W + sequence[i] + tf.gather(x, i % 2))], x)


def a_jumping_index(count, sequence, x):
    source = items(sequence)
    return repeat(count, lambda i, h: [tf.tanh(source.read(i * 5 % STEPS) @ W + h @ W)], x)


def an_empty_state(count, sequence, x):
    return repeat(count, lambda _, a, b: [tf.tanh(a @ W), tf.tanh(b @ W)], x, x[:0])


def two_writes_to_a_list(count, sequence, x):
    def body(i, h, out):
        y = tf.tanh(h @ W)
        return [y, out.write(2 * i, h).write(2 * i + 1, y)]

    return repeat(count, body, x, tf.TensorArray(x.dtype, 2 * STEPS))[1].stack()


def a_shape_that_changes_late(count, sequence, x):
    def body(i, h):
        return [tf.tanh(tf.concat([h, x], 0)[: 2 + i // 8] @ W)]

    return repeat(count, body, x, open_shapes=True)


def a_list_that_is_read_and_written(count, sequence, x):
    def body(i, out):
        return [out.write((i + 1) % STEPS, tf.tanh(out.read(i) @ W))]

    return repeat(count, body, items(sequence))[0].stack()


def a_large_state(count, sequence, x):
    return repeat(count, lambda _, h: [tf.tanh(h @ W)], tf.tile(x, [4000, 1]))


CASES = {
    "lstm": (layer("LSTM"), REPLAYED),
    "masked_gru": (layer("GRU", masked=True, go_backwards=True), REPLAYED),
    "bfloat16_rnn": (layer("SimpleRNN", dtype="mixed_bfloat16"), REPLAYED),
} | {
    model.__name__: (model, replayed)
    for model, replayed in [
        (rotating_states, REPLAYED),
        (states_that_are_views_of_each_other, REPLAYED),
        (a_state_that_becomes_an_invariant, REPLAYED),
        (a_row_chosen_by_the_counter, REPLAYED),
        (a_jumping_index, REPLAYED),
        (an_empty_state, REPLAYED),
        (two_writes_to_a_list, REPLAYED),
        (a_shape_that_changes_late, 8 - 3),
        (a_list_that_is_read_and_written, 0),
        (a_large_state, 0),
    ]
}
ARGUMENTS = np.int32(STEPS), SEQUENCE, STATE


def run_all(path):
    """Store each case's outputs. Its name follows its lines in the log."""
    outputs = {}
    for name, (model, _) in CASES.items():
        outputs[name], calls = run(model, *ARGUMENTS)
        assert calls["_ZentfLoop"] == 1, name
        os.write(2, f"end of case {name}\n".encode())
    Path(path).write_bytes(pickle.dumps(outputs))


def in_a_process(path, **env):
    code = f"import sys, {__name__} as cases; cases.run_all(sys.argv[1])"
    log = run_snippet(code, path, env={"ZENTF_LOG": "debug", **env}).stderr
    replayed = {
        name: sum(map(int, re.findall(r"replayed (\d+) iterations", lines)))
        for lines, name in re.findall(r"(.*?)end of case (\w+)", log, re.DOTALL)
    }
    return pickle.loads(path.read_bytes()), replayed


@pytest.fixture(scope="module")
def with_and_without(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "outputs"
    return in_a_process(path), in_a_process(path, ZENTF_DISABLE="replay")


@pytest.mark.parametrize("name", CASES)
def test_a_replay_changes_no_bit(name, with_and_without):
    (outputs, replayed), (ordinary, never) = with_and_without
    model, expected = CASES[name]
    assert (replayed[name], never[name]) == (expected, 0)
    assert_close(outputs[name], ordinary[name], tolerance=0)
    assert_close(outputs[name], run_stock(model, *ARGUMENTS), 3e-2 if "bfloat" in name else 1e-5)


@pytest.mark.parametrize("count", range(7))
def test_a_loop_may_end_at_any_stage(count):
    arguments = np.int32(count), SEQUENCE, STATE
    outputs, calls = run(rotating_states, *arguments)
    assert_close(outputs, run_stock(rotating_states, *arguments))
    assert calls["_ZentfMatMul"] == count


def test_a_read_past_the_end_names_its_node():
    def model(count, sequence, x):
        return repeat(count, lambda i, h: [h @ W + tf.gather(sequence, i, name="culprit")], x)

    with pytest.raises(tf.errors.InvalidArgumentError, match="culprit"):
        run(model, np.int32(STEPS + 1), SEQUENCE, STATE)


@pytest.mark.parametrize("fault", ["read", "write"])
def test_a_list_that_is_too_short_is_an_error(fault):
    def model(count, sequence, x):
        source = items(sequence)

        def body(i, h, out):
            h = tf.tanh(source.read(i if fault == "read" else 0) @ W + h @ W)
            return [h, out.write(i if fault == "write" else 0, h)]

        return repeat(count, body, x, tf.TensorArray(x.dtype, STEPS))[1].stack()

    for runner in run_stock, run:
        with pytest.raises(tf.errors.InvalidArgumentError, match="list"):
            runner(model, np.int32(STEPS + 1), SEQUENCE, STATE)
