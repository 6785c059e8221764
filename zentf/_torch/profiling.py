"""What zentf.explain learns of the calls that go through torch.compile."""

import collections
import contextlib
import operator
import time
from collections.abc import Callable, Iterator
from typing import Any

from torch import fx

from zentf import _fallbacks
from zentf._cli.timeline import UNATTRIBUTED, Owner, Spent
from zentf._torch import program
from zentf._torch.program import Program

_UNCACHED = "its weight has gaps or repeats in memory, so each call copies and packs it"


class Observer:
    """Runs programs node by node, and times the nodes that are PyTorch's."""

    def __init__(self) -> None:
        self.programs: dict[Program, None] = {}  # Those that have run, in order.
        self._spent: dict[Owner, Spent] = collections.defaultdict(Spent)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        program.observers.append(self._run)
        try:
            yield
        finally:
            program.observers.remove(self._run)

    def trace(self, run: Callable[[], object], calls: int) -> dict[Owner, Spent]:
        self._spent.clear()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        rest = time.perf_counter() - start - sum(each.wall for each in self._spent.values())
        return {**self._spent, UNATTRIBUTED: Spent(max(rest, 0))}

    def graphs(self) -> list[dict[str, Any]]:
        """Return reports like those of the graph pass."""
        return [
            {
                "taken": [step for region in each.regions for step in region.model.taken],
                "left": [],
                "others": [
                    {
                        "node": each.names[node],
                        "op": _op(node),
                        "code": refusal.code,
                        "reason": str(refusal),
                    }
                    for node, refusal in each.left.values()
                ],
            }
            for each in self.programs
        ]

    def _run(self, running: Program, arguments: list[Any]) -> Any:
        self.programs[running] = None
        for name in (name for region in running.regions for name in region.uncached):
            _fallbacks.note(name, _UNCACHED)
        spent = self._spent

        class Timed(fx.Interpreter):
            def run_node(self, node: fx.Node) -> Any:
                start = time.perf_counter()
                result = super().run_node(node)
                if node in running.left and node.target is not operator.getitem:
                    original, _ = running.left[node]
                    own = spent[Owner("pytorch", running.names[original], _op(original))]
                    own.wall = own.busy = own.wall + time.perf_counter() - start
                return result

        interpreter = Timed(running.module)
        interpreter.extra_traceback = False
        return interpreter.run(*arguments)


def _op(node: fx.Node) -> str:
    name = str(node.target) if hasattr(node.target, "overloadpacket") else None
    return name.removesuffix(".default") if name else getattr(node.target, "__name__", node.name)
