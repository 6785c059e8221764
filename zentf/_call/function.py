"""Runs a trace on flat lists of values."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from zentf._call import private
from zentf._call.direct import Direct
from zentf._call.rewrite import rewrite
from zentf._failure import summary


class OrdinaryFunction:
    """By TensorFlow's public call."""

    direct: Direct | None = None
    is_pure = False  # To run it again does no harm.

    def __init__(self, concrete: Any) -> None:
        self._concrete = concrete

    def run(self, values: Sequence[Any], may_share: bool) -> list[tf.Tensor]:
        """With `may_share` the results may lie in the arrays' memory."""
        tensors = [tf.constant(x) if isinstance(x, np.ndarray) else x for x in values]
        specs = self._concrete.structured_input_signature[0]
        leaves = tf.nest.pack_sequence_as(specs, tensors, expand_composites=True)
        return list(tf.nest.flatten(self._concrete(*leaves), expand_composites=True))


class Function(OrdinaryFunction):
    """By one call into TensorFlow's runtime. Its `direct` needs none, once that has been made."""

    def __init__(
        self, concrete: Any, conditions: private.Conditions, precision: Mapping[str, str]
    ) -> None:
        super().__init__(concrete)
        captures = list(concrete.captured_inputs)
        variables = [x for x in captures if x.dtype == tf.resource and _is_on_local_cpu(x)]
        variables = [x for x in variables if '"tensorflow::Var"' in repr(x)]
        self._outputs = len(concrete.function_def.signature.output_arg)
        arguments = concrete.inputs[: len(concrete.inputs) - len(captures)]
        results = [x.dtype for x in concrete.outputs]
        if Direct.handles([x.dtype for x in arguments] + results):
            self.direct = Direct(variables, results)
        mark = self.direct.mark if self.direct else 0
        self._rewritten = rewrite(concrete, captures, variables, precision, mark)
        others = self._rewritten.captures
        if self.direct and all(_is_on_local_cpu(x) and Direct.handles([x.dtype]) for x in others):
            self.direct.capture(others)

        names = [each.signature.name for each in self._rewritten.definitions]
        for definition, name in zip(self._rewritten.definitions, names, strict=True):
            private.add_function(definition)
            weakref.finalize(self, private.remove_function, name).atexit = False
        self._rewritten.definitions.clear()
        self._name, self._device = names[-1], conditions[0]
        self._attributes = ("executor_type", "", "config_proto", conditions[1])
        self._needs_xla, self.is_pure = False, self._rewritten.is_pure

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
                self._needs_xla = lacking
        return super().run(values, may_share)


def _is_on_local_cpu(tensor: tf.Tensor) -> bool:
    device = tf.DeviceSpec.from_string(tensor.device)
    return bool(device.job == "localhost" and device.device_type == "CPU")


@functools.cache
def private_fault() -> str | None:
    """Try the private interfaces on a scratch case, and say why they cannot be used."""
    try:
        with ThreadPoolExecutor(1) as pool:  # Away from the caller's tapes and scopes.
            pool.submit(_prove).result()
    except Exception as error:
        return f"{type(error).__name__}: {summary(error)}"
    return None


def _prove() -> None:
    def expect(holds: object, what: str) -> None:
        if not holds:
            raise RuntimeError(f"this release of TensorFlow or NumPy differs in {what}")

    x, weight = np.array([1, 2], np.int32), tf.Variable([3, 4], name="zentf_proof")
    expect(private.addresses([x]) == [x.ctypes.data], "the layout of arrays")
    with tf.GradientTape():
        expect(private.is_recording() and private.has_started(), "its tapes or its context")
    private.conditions()
    concrete = tf.function(lambda x: x * weight, autograph=False).get_concrete_function(x)
    expect(not private.has_late_captures(concrete), "its captures")
    function = Function(concrete, ("", b""), {})
    for values in ([3, 4], [5, 6]):
        weight.assign(values)
        expect(np.array_equal(function.run([x], True)[0], x * values), "its variables")
