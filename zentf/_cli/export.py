"""`zentf export`."""

from pathlib import Path
from typing import Any

from zentf._cli import display
from zentf._cli.precision import in_force
from zentf._cli.process import start_runner
from zentf._cli.request import Request
from zentf._failure import Failure


def write(request: Request, path: Path, precision: dict[str, str]) -> dict[str, Any]:
    if request.is_exported:
        raise Failure(f"{request.model}: it is exported already")
    if request.is_onnx:
        raise Failure(f"{request.model}: an ONNX file is not exported; use zentf.onnx_session")
    if request.calibration and (precision.get("activations") or in_force().activations) != "int8":
        raise Failure("--calibration fixes the ranges of integers, so it needs --activations int8")
    with start_runner({}) as runner, display.progress() as progress:
        progress.add_task(
            "Calibrating and exporting" if request.calibration else "Exporting", total=None
        )
        report: dict[str, Any] = runner.call("export", request, path, precision)
    return {"model": str(request.model), "path": str(path), "bytes": path.stat().st_size, **report}


def show(report: dict[str, Any]) -> None:
    display.say(f"Wrote {report['path']} ({report['bytes'] / 1e6:.1f} MB).")
    rows = [
        (kind.removesuffix("s"), name, each["dtype"], _shape(each["shape"]))
        for kind in ("inputs", "outputs")
        for name, each in report[kind].items()
    ]
    display.table(["", "Name", "Type", "Shape"], rows)
    for warning in report["warnings"]:
        display.say(warning, display.err)


def _shape(sizes: list[int | None] | None) -> str:
    return "unknown" if sizes is None else str(tuple(sizes))
