"""The side of `zentf tune` that needs TensorFlow."""

import dataclasses
from typing import Any

from zentf._cli import batches, models
from zentf._cli.precision import Precision
from zentf._cli.request import Request
from zentf._cli.runner import Runner
from zentf._cli.tuning import Tuning


class TuneRunner(Runner, Tuning):
    def _open(self, request: Request, precision: Precision | None) -> None:
        self._request, self._is_compiled = request, precision is not None
        self._model = models.load(request.model, request.signature)

    def _prepare(self, precision: Precision) -> None:
        """Compile the model. It is calibrated if the request has a file for that."""
        options: dict[str, Any] = precision._asdict()
        if self._request.calibration:
            options["calibration"] = self._calibration()
        self._model = self._model.compiled(**options)

    def _named_outputs(self) -> dict[str, Any]:
        try:
            return self._model.named_outputs(self._fed)
        except Exception as error:  # A new shape may be traced, and a layer may raise anything.
            raise self._failure(self._request, models.cause(error)) from None

    def try_calibration(self) -> None:
        """Find a fault of that file now, and not after all the other settings are measured."""
        self._request = dataclasses.replace(self._request, inputs=self._request.calibration)
        for arrays in self._calibration():
            self.feed(arrays)
            self.outputs()

    def _calibration(self) -> list[dict[str, Any]]:
        assert self._request.calibration
        return batches.for_calibration(self._request.calibration, self._model, self._first.arrays)
