"""What the commands measure of a model, whichever way it is run."""

import abc
from typing import Any

from zentf import _library
from zentf._cli import inputs, profiling, timing
from zentf._cli.request import Request
from zentf._failure import Failure


class Measured(abc.ABC):
    """Holds one model and its inputs."""

    _arrays: inputs.Arrays

    @abc.abstractmethod
    def outputs(self) -> list[Any]:
        """Call the model once."""

    def burst(self, seconds: float) -> list[float]:
        return timing.burst(self.outputs, seconds)

    def crowd(self, seconds: float, callers: int, expected: list[Any]) -> timing.Crowd:
        return timing.crowd(self.outputs, seconds, callers, expected)

    def profile(self, calls: int) -> dict[str, Any]:
        self.outputs()
        return profiling.profile(self.outputs, calls)

    def rehearse(self, topology: tuple[int, ...] | None) -> dict[str, Any]:
        return profiling.rehearse(self.outputs, topology)

    def usage(self) -> dict[str, Any]:
        calls = {op: count for op, count in _library.kernel_calls().items() if count}
        return {"peak_memory_mb": timing.memory_mb(), "kernel_calls": calls}

    def _first_call(self) -> dict[str, Any]:
        shapes = {name: list(array.shape) for name, array in self._arrays.items()}
        return {"first_call_s": timing.seconds_of(self.outputs), "inputs": shapes}

    def _failure(self, request: Request, cause: str) -> Failure:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in self._arrays.items())
        return Failure(f"{request.inputs or request.model}: the model fails on {shapes}: {cause}")
