"""Runs a trace on flat lists of values."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from zentf import _arrays
from zentf._call import eager_graphs, private
from zentf._call.direct import Direct
from zentf._call.rewrite import rewrite
from zentf._failure import summary


class OrdinaryFunction:
    """By TensorFlow's public call."""

    direct: Direct | None = None
    is_pure = False  # To run it again does no harm.

    def __init__(self, concrete: Any, fallback: str | None) -> None:
        self._concrete = concrete
        self.fallback = fallback  # Why some of it is slower than it might be.
        self.unlike_eager = fallback  # Why its answers might not be those of eager ops.
        count = len(concrete.inputs) - len(concrete.captured_inputs)
        self.dtypes: list[tf.DType] = [x.dtype for x in concrete.inputs[:count]]

    def run(self, values: Sequence[Any], may_share: bool) -> list[tf.Tensor]:
        """With `may_share` the results may lie in the arrays' memory."""
        tensors = [tf.constant(x) if isinstance(x, np.ndarray) else x for x in values]
        specs = self._concrete.structured_input_signature[0]
        leaves = tf.nest.pack_sequence_as(specs, tensors, expand_composites=True)
        return list(tf.nest.flatten(self._concrete(*leaves), expand_composites=True))


class Function(OrdinaryFunction):
    """By one call into TensorFlow's runtime. Its `direct` needs none, once that has been made."""

    def __init__(
        self,
        concrete: Any,
        conditions: private.Conditions,
        precision: Mapping[str, str],
        is_eager: bool,
    ) -> None:
        """If the original `is_eager`, the graph must give the answers of eager ops."""
        super().__init__(concrete, None)
        captures = list(concrete.captured_inputs)
        variables = [x for x in captures if x.dtype == tf.resource and _is_on_local_cpu(x)]
        variables = [x for x in variables if '"tensorflow::Var"' in repr(x)]
        self._outputs = len(concrete.function_def.signature.output_arg)
        results = [x.dtype for x in concrete.outputs]
        direct = Direct(variables, results) if Direct.handles(results) else None
        mark = direct.mark if direct else 0
        self._rewritten = rewrite(concrete, captures, variables, precision, mark, is_eager)
        self.dtypes, others = self._rewritten.dtypes, self._rewritten.captures
        if direct and Direct.handles(self.dtypes):
            self.direct = direct
            if all(_is_on_local_cpu(x) and Direct.handles([x.dtype]) for x in others):
                direct.capture(others)
        if reason := self._rewritten.left_to_xla:
            self.fallback = f"a function with jit_compile=True stays with XLA: {reason}"

        names = [each.signature.name for each in self._rewritten.definitions]
        for definition, name in zip(self._rewritten.definitions, names, strict=True):
            private.add_function(definition)
            weakref.finalize(self, private.remove_function, name).atexit = False
        self._rewritten.definitions.clear()
        self._name, self._device = names[-1], conditions[0]
        config = eager_graphs.without_inexact_passes(conditions[1]) if is_eager else conditions[1]
        self._attributes = ("executor_type", "", "config_proto", config)
        self._needs_xla, self.is_pure = False, self._rewritten.is_pure
        self.side_effects = self._rewritten.side_effects
        if any(map(_is_random, self._rewritten.stateful_ops)):
            self.unlike_eager = "a graph would draw other numbers from TensorFlow's global seed"

    def run(self, values: Sequence[Any], may_share: bool) -> list[tf.Tensor]:
        rewritten = self._rewritten
        if not self._needs_xla:
            convert = private.share if may_share and rewritten.is_pure else tf.constant
            inputs = [convert(x) if isinstance(x, np.ndarray) else x for x in values]
            inputs += rewritten.captures
            try:
                return private.execute(
                    self._device, self._name, inputs, self._attributes, self._outputs
                )
            except tf.errors.OpError as error:
                # XLA has kernels that TensorFlow lacks, and lets some faults pass.
                lacking = isinstance(error, tf.errors.NotFoundError | tf.errors.UnimplementedError)
                if not (rewritten.took_back_xla and (lacking or rewritten.is_pure)):
                    raise
                if lacking:
                    self._needs_xla = True
                    self.fallback = f"XLA makes the call, since without it: {summary(error)}"
        return super().run(values, may_share)


def _is_random(stateful_op: str) -> bool:
    return any(word in stateful_op for word in ("Random", "Normal", "Multinomial", "Sampl"))


def _is_on_local_cpu(tensor: tf.Tensor) -> bool:
    device = tf.DeviceSpec.from_string(tensor.device)
    return bool(device.job == "localhost" and device.device_type == "CPU")


@functools.cache
def private_fault() -> str | None:
    """Try the private interfaces on a scratch case, and say why they cannot be used."""
    with ThreadPoolExecutor(1) as pool:  # Away from the caller's tapes, scopes and signals.
        error = pool.submit(_prove).exception()
    return None if error is None else f"{type(error).__name__}: {summary(error)}"


def _prove() -> None:
    def expect(holds: object, what: str) -> None:
        if not holds:
            raise RuntimeError(f"this release of TensorFlow or NumPy differs in {what}")

    x, weight = np.array([1, 2], np.int32), tf.Variable([3, 4], name="zentf_proof")
    expect(_arrays.addresses([x]) == [x.ctypes.data], "the layout of arrays")
    with tf.GradientTape():
        expect(private.is_recording() and private.has_started(), "its tapes or its context")
    private.conditions()
    concrete = tf.function(lambda x: x * weight, autograph=False).get_concrete_function(x)
    expect(not private.has_late_captures(concrete), "its captures")
    function = Function(concrete, ("", b""), {}, is_eager=True)
    for values in ([3, 4], [5, 6]):
        weight.assign(values)
        expect(np.array_equal(function.run([x], True)[0], x * values), "its variables")
