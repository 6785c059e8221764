"""The side of each command that runs an exported model. It needs no TensorFlow."""

import time
from collections.abc import Collection
from typing import Any

from zentf import _library
from zentf._cli import inputs
from zentf._cli.measured import Measured
from zentf._cli.request import Request
from zentf._exported.loaded import Loaded
from zentf._failure import summary


class _Model:
    """As inputs.Model."""

    largest_table = 2**31 - 1  # An id out of range gets an error that states the range.

    def __init__(self, request: Request) -> None:
        self._loaded = Loaded(request.model)
        self._function = self._loaded._first
        self.specs, self.has_state = self._function.inputs, self._function.has_state

    def __call__(self, arrays: inputs.Arrays) -> list[Any]:
        return self._function.run([arrays[name] for name in self.specs])

    def resolve(self, names: Collection[str]) -> dict[str, str]:
        return {name: name for name in names}

    def error_on(self, arrays: inputs.Arrays) -> str | None:
        try:
            self(arrays)
        except (ValueError, MemoryError) as error:
            return str(error)
        return None


class LoadedRunner(Measured):
    def load(self, request: Request, compiled: bool = True) -> dict[str, Any]:
        """Load the model and make its first call."""
        self._request = request
        with _library.recording() as record:
            start = time.perf_counter()
            self._model = _Model(request)
            seconds = time.perf_counter() - start
        self.feed(inputs.for_request(request, self._model))
        return self._first_call() | {"graphs": record["graphs"], "load_s": seconds}

    def may_keep_state(self) -> bool:
        return self._model.has_state

    def lifelike_inputs(self) -> inputs.Arrays:
        return self._arrays if self._request.inputs else inputs.with_ids(self._model, self._arrays)

    def feed(self, arrays: inputs.Arrays) -> None:
        self._arrays = arrays

    def outputs(self) -> list[Any]:
        try:
            return self._model(self._arrays)
        except ValueError as error:
            raise self._failure(self._request, summary(error)) from None

    def require_active(self) -> None:
        """An exported model runs whether or not TensorFlow would use the plugin."""
