"""Is the plugin on?"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from zentf import _library
from zentf._cli import display, precision
from zentf._cli.process import Remote, start_onnx_runner, start_runner, start_torch_runner
from zentf._failure import Failure

_TOLERANCE = 1e-4


def examine() -> dict[str, Any]:
    report: dict[str, Any] = {"tensorflow": None, "active": False, "reason": None, "proof": None}
    report |= {"compile": None, "pytorch": None, "onnxruntime": None}
    try:
        report |= {
            "version": _library.text("version"),
            "library": str(_library.find()),
            "cpu": _library.text("cpu_name"),
            "isa": _library.text("isa"),
            "threads": _library.thread_budget(),
            "threads_from": _library.text("private_budget_source"),
        }
        if find_spec("torch"):
            report["pytorch"] = _examine_host(start_torch_runner, "TORCHDYNAMO_DISABLE", "backend")
        if find_spec("onnxruntime"):
            report["onnxruntime"] = _examine_host(start_onnx_runner, "ZENTF_DISABLE", "provider")
        if _concerns_tensorflow(report):
            _examine_tensorflow(report)
    except (Failure, OSError) as error:
        report |= {"active": False, "reason": str(error)}
    if report["pytorch"] and report["pytorch"]["reason"] and not report["reason"]:
        report["reason"] = f"in PyTorch, {report['pytorch']['reason']}"
    # Many packages bring an ONNX Runtime along, so beside another host its faults are only shown.
    is_alone = not report["pytorch"] and not _concerns_tensorflow(report)
    if is_alone and report["onnxruntime"]["reason"] and not report["reason"]:
        report["reason"] = f"in ONNX Runtime, {report['onnxruntime']['reason']}"
    return report


def _concerns_tensorflow(report: dict[str, Any]) -> bool:
    return bool(find_spec("tensorflow") or not (report["pytorch"] or report["onnxruntime"]))


def _examine_tensorflow(report: dict[str, Any]) -> None:
    # The test is of the installation, and not of what the user has traded for speed.
    with start_runner(precision.FULL.env()) as runner:
        report |= runner.call("status")
        if report["active"]:
            report["proof"] = runner.call("proof")
            report |= {key: report["proof"].pop(key) for key in ("threads", "threads_from")}
        report["compile"] = runner.call("compiled_call")
    if proof := report["proof"]:
        if not proof["kernel_calls"]:
            report["reason"] = "the test model stayed with TensorFlow; look at ZENTF_DISABLE"
        elif not proof["difference"] <= _TOLERANCE:
            report["reason"] = "the test model's answer is wrong; set TF_ENABLE_ZENDNN_OPTS=0"


def _examine_host(
    start: Callable[[dict[str, str]], Remote], switch: str, our_part: str
) -> dict[str, Any]:
    """`switch` is the variable that could keep a model from us."""
    try:
        with start(precision.FULL.env()) as runner:
            report: dict[str, Any] = runner.call("proof")
    except Failure as error:
        return {"version": None, "reason": str(error)}
    if report["reason"]:
        return report
    if not report["kernel_calls"]:
        report["reason"] = f"the test model did not reach us; look at {switch}"
    elif not report["difference"] <= _TOLERANCE:
        report["reason"] = f"the test model's answer is wrong; use another {our_part}"
    return report


def _outcome(proof: dict[str, Any]) -> str:
    kernels = ", ".join(proof["kernel_calls"]) or "no kernel of ours"
    return f"ran {kernels}; error {proof['difference']:.0e}"


def _pytorch_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("PyTorch", report["version"] or "unknown")]
    if "kernel_calls" not in report:
        return rows
    threads = "which we share" if report["shares_threads"] else "beside which ours are slower"
    weights = "writes are seen" if report["sees_writes"] else "each call compares them, slowly"
    return [
        *rows,
        ("torch.compile", _outcome(report)),
        ("PyTorch's threads", f"{report['threads']}, {threads}"),
        ("PyTorch's weights", weights),
    ]


def show(report: dict[str, Any]) -> None:
    labels = {
        "version": "zentf",
        "library": "Library",
        "tensorflow": "TensorFlow",
        "cpu": "CPU",
        "isa": "Instruction set",
    }
    rows = [(label, report.get(key) or "unknown") for key, label in labels.items()]
    if not _concerns_tensorflow(report):
        rows = [row for row in rows if row[0] != "TensorFlow"]
    else:
        rows += _tensorflow_rows(report)
    if report["pytorch"]:
        rows += _pytorch_rows(report["pytorch"])
    if onnx := report["onnxruntime"]:
        rows.append(("ONNX Runtime", onnx["version"] or "unknown"))
        rows.append(("zentf.onnx_session", onnx["reason"] or _outcome(onnx)))
    display.table(["", ""], rows)
    if report["reason"]:
        display.say("")
        display.say(f"Problem: {report['reason']}")


def _tensorflow_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    budget = (
        f"{report['threads']}, from {report['threads_from']}" if "threads" in report else "unknown"
    )
    if report.get("threads_from") == "OMP_NUM_THREADS":
        budget += "; TF_NUM_INTRAOP_THREADS overrides that"
    rows = [("Thread budget", budget), ("Plugin", "active" if report["active"] else "not active")]
    if proof := report["proof"]:
        rows.append(("Test model", _outcome(proof)))
    if call := report.get("compile"):
        slow = f"takes the ordinary call, which is slower: {call['reason']}"
        rows.append(("zentf.compile", "takes the fast call" if call["fast"] else slow))
    return rows
