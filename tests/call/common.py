"""Small models, and evidence of how a call was made."""

import contextlib
from collections import Counter
from unittest import mock

import numpy as np

import zentf
from tests.support import kernel_calls
from zentf import _fallbacks
from zentf._call import private
from zentf._call.tracing import Attempts


def mlp(keras, width=8):
    layers = [keras.layers.Dense(16, activation="relu"), keras.layers.Dense(3)]
    return keras.Sequential([keras.Input((width,), name="features"), *layers])


def with_call(keras, call, **attributes):
    """A built model of a user's class, whose `call` is call(model, x)."""

    class Custom(keras.Model):
        def call(self, x):
            return call(self, x)

    model = Custom()
    for name, value in attributes.items():
        setattr(model, name, value)
    model.built = True
    return model


def unpatched(function):
    zentf.unpatch_keras()
    try:
        return function()
    finally:
        zentf.patch_keras()


def fallbacks_of(function):
    """The reasons that are given during a call, as one text."""
    with _fallbacks.collecting() as fallbacks:
        function()
    return "\n".join(reason for _, reason in fallbacks)


def two_towers(keras):
    ids, dense = keras.Input((None,), dtype="int32", name="ids"), keras.Input((4,), name="dense")
    pooled = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(50, 8)(ids))
    hidden = keras.layers.Dense(5, name="hidden")(keras.layers.Concatenate()([pooled, dense]))
    outputs = {"hidden": hidden, "score": keras.layers.Dense(1, name="score")(hidden)}
    return keras.Model({"ids": ids, "dense": dense}, outputs)


def tower_inputs(batch=2, length=3):
    generator = np.random.default_rng([batch, length])
    return {
        "ids": generator.integers(0, 50, (batch, length), np.int32),
        "dense": generator.standard_normal((batch, 4), np.float32),
    }


@contextlib.contextmanager
def observing():
    """Yield a Counter of the block's "traces", calls into "tensorflow" and "regions" run."""
    counts = Counter()
    with (
        mock.patch.object(Attempts, "_trace", autospec=True, side_effect=Attempts._trace) as trace,
        mock.patch.object(private, "execute", side_effect=private.execute) as execute,
        kernel_calls() as kernels,
    ):
        yield counts
    calls = [call for call in execute.call_args_list if "compiled" in call.args[1]]
    counts.update(traces=trace.call_count, tensorflow=len(calls), regions=kernels["_ZentfRegion"])
