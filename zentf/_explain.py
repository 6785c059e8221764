"""The report of `zentf explain`, for a function in this process."""

import contextlib
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import zentf
from zentf import _fallbacks, _library
from zentf._cli import display, explain, profiling

if TYPE_CHECKING:
    from zentf._torch.profiling import Observer

_ROWS = 20
_SECONDS = 1  # A slow function is timed in fewer calls.


class Report(dict[str, Any]):
    """What `zentf explain --json` prints. Its `str` is the tables."""

    def __str__(self) -> str:
        with display.out.capture() as captured:
            explain.show(self, _ROWS)
        return captured.get()

    def __repr__(self) -> str:
        return f"<zentf report with {', '.join(self)}>"

    def _ipython_display_(self) -> None:
        """It has been printed already."""


def examine(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    if not callable(function):
        raise TypeError(f"zentf.explain takes a callable, not {type(function).__name__}")
    tf = sys.modules.get("tensorflow")  # An exported model runs without it, and so does PyTorch.
    if tf and not tf.executing_eagerly():
        raise RuntimeError("zentf.explain runs its function, so it cannot be part of a graph")
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(function, torch.nn.Module)
    name = getattr(function, "__qualname__", None) or getattr(function, "name", None)
    name = type(getattr(function, "_orig_mod", function)).__name__ if is_module else name
    leaves = enumerate(_leaves((args, kwargs)))
    shapes = {str(i): list(x.shape) for i, x in leaves if _is_array(x)}

    def run() -> None:
        function(*args, **kwargs)

    observer = _pytorch_observer() if torch else None
    with observer.watching() if observer else contextlib.nullcontext():
        with _library.recording() as record, _fallbacks.collecting() as notes:
            run()
        is_compiled = observer and (
            observer.programs or any(x == "torch.compile" for x, _ in notes)
        )
        if is_module and not is_compiled:
            function = zentf.compile(function)
            run()
        in_pytorch = is_module or is_compiled or (torch and not tf and not _is_exported(function))
        if tf and not in_pytorch and not _is_exported(function) and not _library.active():
            raise RuntimeError(f"The plugin is not active: {_library.text('inactive_reason')}")
        # Not the first call's, which may build the model.
        with _fallbacks.collecting() as fallbacks:
            start = time.perf_counter()
            run()
        calls = min(explain.TIMED_CALLS, 1 + int(_SECONDS / (time.perf_counter() - start)))
        if observer and in_pytorch:
            profile, graphs = profiling.profile(run, calls, observer.trace), observer.graphs()
        else:
            profile = profiling.profile(run, calls)
            graphs = _those_that_ran(
                [*_library.recent_graphs(), *record["graphs"]], profile["times"]
            )
    forecast = profiling.rehearse(run, None)
    report = explain.compose(name or repr(function), shapes, graphs, profile, forecast)
    return Report(report, fallbacks=[{"call": call, "reason": why} for call, why in fallbacks])


def _pytorch_observer() -> "Observer":
    from zentf._torch.profiling import Observer

    return Observer()


def _is_array(value: Any) -> bool:
    kinds = {"numpy": "ndarray", "tensorflow": "Tensor", "torch": "Tensor"}
    return any(
        isinstance(value, getattr(sys.modules.get(x), kind, ())) for x, kind in kinds.items()
    )


def _is_exported(function: Any) -> bool:
    return isinstance(function, getattr(sys.modules.get("zentf._exported.loaded"), "Loaded", ()))


def _leaves(nest: Any) -> list[Any]:
    if isinstance(nest, Mapping):
        nest = [nest[key] for key in sorted(nest, key=str)]
    return (
        [leaf for item in nest for leaf in _leaves(item)]
        if isinstance(nest, list | tuple)
        else [nest]
    )


def _those_that_ran(graphs: list[dict[str, Any]], times: list[dict[str, Any]]) -> list[Any]:
    """Other graphs may have nodes of the same names, so the best and newest fit claims them."""
    unclaimed = {row["node"] for row in times}

    def names(graph: dict[str, Any]) -> set[str]:
        return {node["node"] for kind in ("taken", "left", "others") for node in graph[kind]}

    candidates = [(names(graph), graph) for graph in reversed(graphs)]
    chosen = []
    while candidates := [each for each in candidates if each[0] & unclaimed]:
        claimed, graph = max(candidates, key=lambda c: (len(c[0] & unclaimed), -len(c[0])))
        unclaimed -= claimed
        chosen.append(graph)
    return chosen
