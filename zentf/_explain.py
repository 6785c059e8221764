"""The report of `zentf explain`, for a function in this process."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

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
    leaves = enumerate(_leaves((args, kwargs)))
    shapes = {str(i): list(x.shape) for i, x in leaves if _is_array(x)}
    call = functools.partial(function, *args, **kwargs)

    # The first call shows whose function it is.
    observer = _pytorch_observer() if "torch" in sys.modules else None
    watching = observer.watching() if observer else contextlib.nullcontext()
    with watching, _library.recording() as record, _fallbacks.collecting() as notes:
        call()
    is_compiled = observer and (
        observer.programs or any(name == "torch.compile" for name, _ in notes)
    )
    if _is_module(function) and not is_compiled:
        call, is_compiled = functools.partial(zentf.compile(function), *args, **kwargs), True
        call()
    if observer and (is_compiled or not (tf or _needs_no_framework(function))):
        findings = _in_pytorch(call, observer)
    elif _is_of_session(function):
        findings = _in_graphs(call, record["graphs"], ("onnxruntime", profiling.without_profiler))
    else:
        if tf and not _needs_no_framework(function) and not _library.active():
            raise RuntimeError(f"The plugin is not active: {_library.text('inactive_reason')}")
        findings = _in_graphs(call, record["graphs"])
    graphs, profile, forecast, fallbacks = findings
    report = explain.compose(_name_of(function), shapes, graphs, profile, forecast)
    if _is_of_session(function):  # Only a session that was profiled from its start tells its nodes.
        report["left"] = None
    return Report(report, fallbacks=fallbacks)


class _Findings(NamedTuple):
    graphs: list[dict[str, Any]]
    profile: dict[str, Any]
    forecast: Any
    fallbacks: list[dict[str, str]]


def _in_pytorch(call: Callable[[], object], observer: "Observer") -> _Findings:
    with observer.watching():
        calls, fallbacks = _try_out(call)
        profile = profiling.profile(call, calls, ("pytorch", observer.trace))
    return _Findings(observer.graphs(), profile, profiling.rehearse(call, None), fallbacks)


def _in_graphs(
    call: Callable[[], object],
    new_graphs: list[dict[str, Any]],
    other_host: tuple[str, profiling.Trace] | None = None,
) -> _Findings:
    """For TensorFlow's functions, exported models and ONNX Runtime's sessions."""
    calls, fallbacks = _try_out(call)
    profile = profiling.profile(call, calls, other_host)
    graphs = _those_that_ran([*_library.recent_graphs(), *new_graphs], profile["times"])
    return _Findings(graphs, profile, profiling.rehearse(call, None), fallbacks)


def _try_out(call: Callable[[], object]) -> tuple[int, list[dict[str, str]]]:
    """Return how many calls to time, and this call's fallbacks.

    Those of the first call would mislead, since it may build the model.
    """
    with _fallbacks.collecting() as fallbacks:
        start = time.perf_counter()
        call()
    calls = min(explain.TIMED_CALLS, 1 + int(_SECONDS / (time.perf_counter() - start)))
    return calls, [{"call": name, "reason": reason} for name, reason in fallbacks]


def _pytorch_observer() -> "Observer":
    from zentf._torch.profiling import Observer

    return Observer()


def _name_of(function: Any) -> str:
    if _is_module(function):
        return type(getattr(function, "_orig_mod", function)).__name__
    name = getattr(function, "__qualname__", None) or getattr(function, "name", None)
    return name or repr(function)


def _is_module(function: Any) -> bool:
    return isinstance(function, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _is_array(value: Any) -> bool:
    kinds = {"numpy": "ndarray", "tensorflow": "Tensor", "torch": "Tensor"}
    return any(
        isinstance(value, getattr(sys.modules.get(x), kind, ())) for x, kind in kinds.items()
    )


def _needs_no_framework(function: Any) -> bool:
    """Whether it is an exported model, or a method of ONNX Runtime's session."""
    loaded = getattr(sys.modules.get("zentf._exported.loaded"), "Loaded", ())
    return isinstance(function, loaded) or _is_of_session(function)


def _is_of_session(function: Any) -> bool:
    session = getattr(sys.modules.get("onnxruntime"), "InferenceSession", ())
    return isinstance(getattr(function, "__self__", None), session)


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
