"""Errors in words for the user."""

import contextlib
from collections.abc import Iterator


class Failure(ValueError):
    """What went wrong, in words for the user."""


class Refused(Failure):
    """A model has nodes that only TensorFlow can run. The message has a line for each kind."""


def summary(error: BaseException) -> str:
    """Return the first line of an error's message."""
    lines = str(error).strip().splitlines()
    return lines[0].strip() if lines else type(error).__name__


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Turn any error in the block into a Failure that starts with its subject."""
    try:
        yield
    except Exception as error:
        raise Failure(f"{subject}: {summary(error)}") from None
