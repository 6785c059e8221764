"""What the runners do for `zentf tune`, whichever host runs the model."""

import abc
from typing import Any

from zentf._cli import batches, inputs, sides
from zentf._cli.accuracy import Answers
from zentf._cli.precision import Precision
from zentf._cli.request import Request
from zentf._failure import Failure, about


class Tuning(abc.ABC):
    """Every process makes the same calls before it is timed, so a model's state is alike in all."""

    _model: Any  # An inputs.Model.

    @abc.abstractmethod
    def _open(self, request: Request, precision: Precision | None) -> None:
        """Load the model. Without a precision it is stock's."""

    def _prepare(self, precision: Precision) -> None:  # noqa: B027
        """Do what needs the first batch."""

    @abc.abstractmethod
    def feed(self, arrays: inputs.Arrays) -> None: ...

    @abc.abstractmethod
    def outputs(self) -> list[Any]: ...

    @abc.abstractmethod
    def _named_outputs(self) -> dict[str, Any]: ...

    def start(
        self, request: Request, size: int | None, precision: Precision | None = None
    ) -> dict[str, Any]:
        """Load the model, and make its first call."""
        assert request.inputs
        self._open(request, precision)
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
            self._prepare(precision)
        self.feed(self._first.arrays)
        self.outputs()
        return {"inputs": shapes, "examples": count, "calls": -(-count // size) if size else 1}

    def next_answers(self) -> Answers:
        """Call the model on the next batch. The first stays the one that is timed."""
        batch = next(self._batches)
        self.feed(batch.arrays)
        outputs = self._named_outputs()
        self.feed(self._first.arrays)
        return Answers(outputs, batch.rows, batch.examples)
