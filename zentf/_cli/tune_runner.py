"""The side of `zentf tune` that needs TensorFlow."""

import dataclasses
from typing import Any

from zentf._cli import batches, models, sides
from zentf._cli.accuracy import Answers
from zentf._cli.precision import Precision
from zentf._cli.request import Request
from zentf._cli.runner import Runner
from zentf._failure import Failure, about


class TuneRunner(Runner):
    """Every process makes the same calls before it is timed, so a model's state is alike in all."""

    def start(
        self, request: Request, size: int | None, precision: Precision | None = None
    ) -> dict[str, Any]:
        """Load the model, which is compiled if it has a precision, and make its first call.

        It is calibrated if it has a precision and the request has a file for that.
        """
        assert request.inputs
        self._request, self._is_compiled = request, precision is not None
        self._model = models.load(request.model, request.signature)
        if size is None:
            self._first = batches.as_one_call(request.inputs, self._model)
            count, self._batches = self._first.examples, iter([self._first])
        else:
            examples = batches.Examples(request.inputs, self._model)
            if (count := examples.count(size)) < size:
                raise Failure(f"{request.inputs}: --batch {size} is more than its {count} examples")
            self._first, self._batches = next(examples.batches(size)), examples.batches(size)
        shapes = {name: list(array.shape) for name, array in self._first.arrays.items()}
        with about(request.inputs):
            sides.refuse_empty(shapes)
        if precision:
            options: dict[str, Any] = precision._asdict()
            if request.calibration:
                options["calibration"] = self._calibration()
            self._model = self._model.compiled(**options)
        self.feed(self._first.arrays)
        self.outputs()
        return {"inputs": shapes, "examples": count, "calls": -(-count // size) if size else 1}

    def next_answers(self) -> Answers:
        """Call the model on the next batch. The first stays the one that is timed."""
        batch = next(self._batches)
        self.feed(batch.arrays)
        try:
            outputs = self._model.named_outputs(self._fed)
        except Exception as error:  # A new shape may be traced, and a layer may raise anything.
            raise self._failure(self._request, models.cause(error)) from None
        self.feed(self._first.arrays)
        return Answers(outputs, batch.rows, batch.examples)

    def try_calibration(self) -> None:
        """Find a fault of that file now, and not after all the other settings are measured."""
        self._request = dataclasses.replace(self._request, inputs=self._request.calibration)
        for arrays in self._calibration():
            self.feed(arrays)
            self.outputs()

    def _calibration(self) -> list[dict[str, Any]]:
        assert self._request.calibration
        return batches.for_calibration(self._request.calibration, self._model, self._first.arrays)
