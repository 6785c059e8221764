"""The measures of accuracy that `tune` offers. Each is a loss, which is 0 for stock's answers."""

import enum

from zentf._failure import Failure

# Nobody accepts such a loss of agreement or cosine, so the number was meant as the least to keep.
_MISTAKEN_TOLERANCE = 0.5


class Metric(str, enum.Enum):
    ERROR = "error"
    TOP1 = "top1"
    COSINE = "cosine"

    @property
    def heading(self) -> str:
        return {Metric.ERROR: "Error", Metric.TOP1: "Top-1", Metric.COSINE: "Cosine"}[self]

    @property
    def meaning(self) -> str:
        return {
            Metric.ERROR: "the largest difference from stock's output, over its largest value",
            Metric.TOP1: "the share of answers in which the top class or the label is stock's",
            Metric.COSINE: "the lowest cosine between an example's output and stock's",
        }[self]

    def score(self, loss: float) -> float:
        """Return the figure that people quote."""
        return loss if self is Metric.ERROR else 1 - loss

    def as_text(self, score: float) -> str:
        return format(score, {Metric.ERROR: ".1e", Metric.TOP1: ".2%", Metric.COSINE: ".5f"}[self])

    def demand(self, tolerance: float) -> str:
        return {
            Metric.ERROR: f"an error of at most {tolerance:g}",
            Metric.TOP1: f"a top-1 agreement of at least {100 * (1 - tolerance):.10g}%",
            Metric.COSINE: f"a cosine of at least {1 - tolerance:.12g}",
        }[self]

    def check(self, tolerance: float) -> None:
        if self is not Metric.ERROR and tolerance > _MISTAKEN_TOLERANCE:
            raise Failure(
                f"--tolerance {tolerance:g}: with --metric {self.value} it is the loss allowed, at "
                f"most {_MISTAKEN_TOLERANCE}; for {self.demand(0.01)}, give 0.01"
            )
