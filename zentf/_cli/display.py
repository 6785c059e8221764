"""The terminal. Names come from models and paths, so nothing is ever read as markup."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

# An inlined loop body, an inlined call, and a stage of Grappler.
_ADDED_TO_NAMES = re.compile(
    r"^.*/(?:body|cond)/_\d+/|\w*PartitionedCall\w*/|ArithmeticOptimizer/[A-Za-z0-9]+_"
)


def plain(text: object) -> str:
    """Replace control characters, which a terminal would obey, and bytes that are not text."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text))


def say(text: str, console: Console = out) -> None:
    console.print(plain(text), soft_wrap=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], title: str = "") -> None:
    """Print rows under a header, in which a leading ">" aligns a column to the right."""
    if title:
        out.print(f"\n{title}", style="bold")
    if not rows:
        return
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(header), pad_edge=False)
    for name in header:
        grid.add_column(
            name.lstrip(">"), justify="right" if ">" in name else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*map(plain, row))
    out.print(grid)


def longest(
    title: str, rows: list[Any], time: Callable[[Any], float], top: int | None
) -> tuple[str, list[Any]]:
    """Return the title with a count, and the rows that take the most time."""
    shown = sorted(rows, key=time, reverse=True)[:top]
    count = f"the {top} longest of {len(rows)}" if len(shown) < len(rows) else len(rows)
    return f"{title} ({count})", shown


def layer_name(node: str) -> str:
    """Leave out what TensorFlow adds to it."""
    return _ADDED_TO_NAMES.sub("", node)


def shapes(inputs: Mapping[str, Sequence[int]]) -> str:
    """Name the inputs that have each shape."""
    names: dict[str, list[str]] = {}
    for name, shape in inputs.items():
        names.setdefault(str(list(shape)), []).append(name)
    return "; ".join(f"{', '.join(group)} {shape}" for shape, group in names.items()) or "none"


def progress() -> Progress:
    return Progress(console=err, transient=True, disable=not err.is_terminal, refresh_per_second=2)
