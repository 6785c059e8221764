"""The side of each command that runs an ONNX file. It needs no TensorFlow."""

import json
import re
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import zentf
from zentf import _library, _onnx
from zentf._arrays import Spec
from zentf._cli import inputs, profiling, timeline
from zentf._cli.measured import Measured
from zentf._cli.precision import Precision, in_force
from zentf._cli.request import Request
from zentf._cli.tuning import Tuning
from zentf._failure import Failure, about

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
_KERNEL_EVENT = "_kernel_time"  # It ends the name of a node's event in ONNX Runtime's profile.


def _cause(error: Exception) -> str:
    """Leave out the status's number, and the node that a region's own message names again."""
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error)).strip().splitlines()[0]


def _spec(declared: Any) -> Spec:
    kind = re.fullmatch(r"tensor\((\w+)\)", declared.type)
    name = kind and _NUMPY_NAMES.get(kind[1], kind[1])
    if name not in ("object", *np.sctypeDict):
        raise Failure(f"input '{declared.name}' is a {declared.type}, which no array can stand for")
    sizes = (size if isinstance(size, int) and size >= 0 else None for size in declared.shape)
    return Spec(tuple(sizes), np.dtype(name))


class _Model:
    """As inputs.Model."""

    largest_table = 2**24  # A larger number could be taken for a length, and fill the memory.

    def __init__(self, path: Path, precision: Precision | None, profile: str = "") -> None:
        """Without a precision, ONNX Runtime runs it alone."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(_library.cpus())  # Its own default ignores the limits.
        options.enable_profiling, options.profile_file_prefix = bool(profile), profile
        with about(path):
            try:
                if precision:
                    self.session = zentf.onnx_session(path, options, **precision._asdict())
                else:
                    self.session = onnxruntime.InferenceSession(
                        path, options, ["CPUExecutionProvider"]
                    )
            except Exception as error:  # Its errors have no common class.
                raise Failure(_cause(error)) from None
            self.specs = {each.name: _spec(each) for each in self.session.get_inputs()}

    def __call__(self, arrays: inputs.Arrays) -> list[Any]:
        feeds = {name: _as_text(x) if x.dtype.kind == "O" else x for name, x in arrays.items()}
        return list(self.session.run(None, feeds))

    def named_outputs(self, arrays: inputs.Arrays) -> dict[str, Any]:
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self(arrays), strict=True))

    def resolve(self, names: Collection[str]) -> dict[str, str]:
        return {name: name for name in names}

    def error_on(self, arrays: inputs.Arrays) -> str | None:
        try:
            self(arrays)
        except Exception as error:
            rows = re.search(r"inclusive range \[-(\d+),", str(error))
            return f"an id is not in [0, {rows[1]})" if rows else str(error)
        return None


def _as_text(strings: Any) -> Any:
    """ONNX Runtime would take bytes for their repr."""
    return np.char.decode(strings.astype(bytes), "utf-8")


class OnnxRunner(Measured, Tuning):
    _model: _Model

    def load(self, request: Request, is_ours: bool = True) -> dict[str, Any]:
        """Load the model and make its first call."""
        with _library.recording() as record:
            start = time.perf_counter()
            self._open(request, in_force() if is_ours else None)
            seconds = time.perf_counter() - start
            self.feed(inputs.for_request(request, self._model))
            first_call = self._first_call()
        return first_call | {"graphs": record["graphs"], "load_s": seconds}

    def _open(self, request: Request, precision: Precision | None) -> None:
        self._request, self._precision = request, precision
        self._model = _Model(request.model, precision)

    def may_keep_state(self) -> bool:
        return False

    def lifelike_inputs(self) -> inputs.Arrays:
        return self._arrays if self._request.inputs else inputs.with_ids(self._model, self._arrays)

    def feed(self, arrays: inputs.Arrays) -> None:
        self._arrays = arrays

    def outputs(self) -> list[Any]:
        return list(self._named_outputs().values())

    def _named_outputs(self) -> dict[str, Any]:
        try:
            return self._model.named_outputs(self._arrays)
        except Exception as error:
            raise self._failure(self._request, _cause(error)) from None

    def require_active(self) -> None:
        if reason := _onnx.inactive_reason():
            raise Failure(f"the provider is not active: {reason}")

    def profile(self, calls: int) -> dict[str, Any]:
        """A session can be profiled only from its start, so this takes one of its own."""
        with tempfile.TemporaryDirectory() as folder:
            model = _Model(self._request.model, self._precision, str(Path(folder, "profile")))
            model(self._arrays)

            def trace(
                run: Callable[[], object], calls: int
            ) -> dict[timeline.Owner, timeline.Spent]:
                for _ in range(calls):
                    run()
                events = json.loads(Path(model.session.end_profiling()).read_text(), strict=False)
                return _time_of_last_calls(events, calls)

            return profiling.profile(lambda: model(self._arrays), calls, ("onnxruntime", trace))

    def proof(self) -> dict[str, Any]:
        """Run a small network as a user would, and hold it to the same in float64."""
        report = {"version": onnxruntime.__version__, "reason": _onnx.inactive_reason()}
        if report["reason"]:
            return report
        rng = np.random.default_rng(0)
        x, w = (rng.standard_normal(shape, np.float32) for shape in ((8, 64), (64, 96)))
        [y] = zentf.onnx_session(_product_model()).run(None, {"x": x, "w": w})
        exact = x.astype(np.float64) @ w
        difference = float(np.abs(y - exact).max() / np.abs(exact).max())
        return report | {"kernel_calls": self.usage()["kernel_calls"], "difference": difference}


def _time_of_last_calls(
    events: list[dict[str, Any]], calls: int
) -> dict[timeline.Owner, timeline.Spent]:
    """A region's time stays unattributed here. Our own clock divides it among the steps."""
    runs = [event for event in events if event["name"] == "model_run"][-calls:]
    spans = [
        timeline.Span(
            event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6, event["tid"], _owner(event)
        )
        for event in events
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL_EVENT)
    ]
    end = runs[-1]["ts"] + runs[-1]["dur"]
    return timeline.divide(spans, runs[0]["ts"] / 1e6, end / 1e6)


def _owner(event: dict[str, Any]) -> timeline.Owner:
    if event["args"]["provider"] == _onnx.PROVIDER:
        return timeline.UNATTRIBUTED
    name = event["name"].removesuffix(_KERNEL_EVENT)
    return timeline.Owner("onnxruntime", name, event["args"]["op_name"])


def _product_model() -> bytes:
    """The file of y = MatMul(x, w). The onnx package, which would write it, may not be there."""

    def field(number: int, *parts: bytes) -> bytes:
        body = b"".join(parts)
        return bytes([number << 3 | 2, len(body)]) + body

    def integer(number: int, value: int) -> bytes:
        return bytes([number << 3, value])

    def floats(number: int, name: bytes, *sizes: int) -> bytes:
        shape = field(2, *(field(1, integer(1, size)) for size in sizes))
        return field(number, field(1, name), field(2, field(1, integer(1, 1), shape)))

    node = field(1, field(1, b"x"), field(1, b"w"), field(2, b"y"), field(4, b"MatMul"))
    ends = floats(11, b"x", 8, 64), floats(11, b"w", 64, 96), floats(12, b"y", 8, 96)
    return integer(1, 8) + field(7, node, field(2, b"test"), *ends) + field(8, integer(2, 13))
