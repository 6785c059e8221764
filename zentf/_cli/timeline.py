"""Gives each instant of a call to what was happening then, so that the parts add up to the call."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Owner(NamedTuple):
    """A node, or a `part` of the call in which none runs."""

    part: str
    node: str = ""
    op: str = ""
    xla_function: str | None = None  # Empty if XLA runs the node and the name is not known.


UNATTRIBUTED = Owner("unattributed")


@dataclass(eq=False)
class Span:
    start: float
    end: float
    thread: int | None
    owner: Owner
    waits: bool = False  # It may only be waiting for work on other threads.


@dataclass
class Spent:
    wall: float = 0  # Owners that ran at the same time have shared it.
    busy: float = 0  # Each has it in full.


def divide(spans: Iterable[Span], start: float, end: float) -> dict[Owner, Spent]:
    """Share out the time from `start` to `end`.

    Only the innermost span of a thread counts. Those that work share an instant equally. If none
    does, it goes to the wait that began last, as that is what the earlier ones are waiting for.
    """
    edges = [
        (time, span)
        for span in sorted(spans, key=lambda span: (span.start, -span.end))
        if max(span.start, start) < min(span.end, end)
        for time in (max(span.start, start), min(span.end, end))
    ]
    spent: defaultdict[Owner, Spent] = defaultdict(Spent)
    stacks: dict[int | None, list[Span]] = {
        None: [Span(-float("inf"), end, None, UNATTRIBUTED, True)]
    }
    reached = start
    for time, span in sorted(edges, key=lambda edge: edge[0]):
        if time > reached:
            innermost = [stack[-1] for stack in stacks.values() if stack]
            sharers = [each for each in innermost if not each.waits]
            sharers = sharers or [max(innermost, key=lambda each: each.start)]
            for sharer in sharers:
                spent[sharer.owner].wall += (time - reached) / len(sharers)
                spent[sharer.owner].busy += time - reached
            reached = time
        stack = stacks.setdefault(span.thread, [])
        if span in stack:
            stack.remove(span)
        else:
            stack.append(span)
    spent[UNATTRIBUTED].wall += end - reached
    spent[UNATTRIBUTED].busy += end - reached
    return dict(spent)
