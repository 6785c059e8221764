"""The side of each command that needs TensorFlow."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from zentf import _library
from zentf._call import function
from zentf._cli import exporting, inputs, models, timing
from zentf._cli.measured import Measured
from zentf._cli.request import Request
from zentf._failure import Failure


class Runner(Measured):
    def load(self, request: Request, compiled: bool = False) -> dict[str, Any]:
        """Load the model and make its first call."""
        self._request, self._is_compiled = request, compiled
        self._model = models.load(request.model, request.signature)
        if compiled:
            self._model = self._model.compiled()
        self.feed(inputs.for_request(request, self._model))
        with _library.recording() as record:
            first_call = self._first_call()
        return first_call | {"graphs": record["graphs"]}

    def may_keep_state(self) -> bool:
        return self._model.may_keep_state(models.tensors(self._arrays))

    def lifelike_inputs(self) -> inputs.Arrays:
        if self._request.inputs:
            return self._arrays
        tf.config.optimizer.set_experimental_options({"use_plugin_optimizers": False})
        arrays = inputs.with_ids(self._model, self._arrays)
        tf.config.optimizer.set_experimental_options({"use_plugin_optimizers": True})
        return arrays

    def feed(self, arrays: inputs.Arrays) -> None:
        self._arrays = arrays
        self._fed = arrays if self._is_compiled else models.tensors(arrays)

    def outputs(self) -> list[Any]:
        try:
            return self._model(self._fed)
        except Exception as error:  # A layer may raise anything while it is traced.
            raise self._failure(self._request, models.cause(error)) from None

    def export(self, request: Request, path: Path, precision: dict[str, str]) -> dict[str, Any]:
        return exporting.write(request, path, precision)

    def status(self) -> dict[str, Any]:
        active = _library.active()
        reason = None if active else _library.text("inactive_reason")
        return {"tensorflow": tf.__version__, "active": active, "reason": reason}

    def compiled_call(self) -> dict[str, Any]:
        """Whether zentf.compile can use the private interfaces and, if not, why."""
        fault = function.private_fault()
        return {"fast": fault is None, "reason": fault}

    def require_active(self) -> None:
        if reason := self.status()["reason"]:
            raise Failure(f"the plugin is not active: {reason}")

    def proof(self) -> dict[str, Any]:
        """Run a small network as a graph, and hold it to the same arithmetic in float64."""
        x, first, second = (
            tf.random.stateless_normal(shape, seed=shape) for shape in ((8, 64), (64, 96), (96, 10))
        )
        weights = [tf.Variable(first / 8), tf.Variable(second / 8)]

        def network(x: tf.Tensor, cast: Callable[[tf.Variable], Any] = lambda w: w) -> Any:
            return tf.nn.softmax(tf.nn.relu(x @ cast(weights[0])) @ cast(weights[1]))

        output = tf.function(network, autograph=False)(x)
        exact = network(tf.cast(x, tf.float64), lambda w: tf.cast(w, tf.float64))
        return {
            "threads": _library.thread_budget(),
            "threads_from": _library.text("private_budget_source"),
            "kernel_calls": self.usage()["kernel_calls"],
            "difference": timing.largest_difference([output.numpy()], [exact.numpy()]),
        }
