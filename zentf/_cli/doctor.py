"""Is the plugin on?"""

from typing import Any

from zentf import _library
from zentf._cli import display, precision
from zentf._cli.process import start_runner
from zentf._failure import Failure

_TOLERANCE = 1e-4


def examine() -> dict[str, Any]:
    report: dict[str, Any] = {"tensorflow": None, "active": False, "reason": None, "proof": None}
    report["compile"] = None
    try:
        report |= {
            "version": _library.text("version"),
            "library": str(_library.find()),
            "cpu": _library.text("cpu_name"),
            "isa": _library.text("isa"),
            "threads": _library.thread_budget(),
            "threads_from": _library.text("private_budget_source"),
        }
        # The test is of the installation, and not of what the user has traded for speed.
        with start_runner(precision.FULL.env()) as runner:
            report |= runner.call("status")
            if report["active"]:
                report["proof"] = runner.call("proof")
                report |= {key: report["proof"].pop(key) for key in ("threads", "threads_from")}
            report["compile"] = runner.call("compiled_call")
    except (Failure, OSError) as error:
        report |= {"active": False, "reason": str(error)}
    if proof := report["proof"]:
        if not proof["kernel_calls"]:
            report["reason"] = "the test model stayed with TensorFlow; look at ZENTF_DISABLE"
        elif not proof["difference"] <= _TOLERANCE:
            report["reason"] = "the test model's answer is wrong; set TF_ENABLE_ZENDNN_OPTS=0"
    return report


def show(report: dict[str, Any]) -> None:
    labels = {
        "version": "zentf",
        "library": "Library",
        "tensorflow": "TensorFlow",
        "cpu": "CPU",
        "isa": "Instruction set",
    }
    rows = [(label, report.get(key) or "unknown") for key, label in labels.items()]
    budget = (
        f"{report['threads']}, from {report['threads_from']}" if "threads" in report else "unknown"
    )
    if report.get("threads_from") == "OMP_NUM_THREADS":
        budget += "; TF_NUM_INTRAOP_THREADS overrides that"
    rows.append(("Thread budget", budget))
    rows.append(("Plugin", "active" if report["active"] else "not active"))
    if proof := report["proof"]:
        kernels = ", ".join(proof["kernel_calls"]) or "no kernel of ours"
        rows.append(("Test model", f"ran {kernels}; error {proof['difference']:.0e}"))
    if call := report.get("compile"):
        slow = f"takes the ordinary call, which is slower: {call['reason']}"
        rows.append(("zentf.compile", "takes the fast call" if call["fast"] else slow))
    display.table(["", ""], rows)
    if report["reason"]:
        display.say("")
        display.say(f"Problem: {report['reason']}")
