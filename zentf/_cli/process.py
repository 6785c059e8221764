"""An object in a process of its own.

Settings are read once in a process, so each engine needs its own. The child's log stays out of the
user's way, and its crash becomes a message.
"""

import ctypes
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zentf._failure import Failure, Refused, summary

_PR_SET_PDEATHSIG = 1
# Puts this package's folder in place of the working directory, whose files could hide a module.
_START = (
    "import sys; sys.path[:] = sys.argv[1], *filter(None, sys.path); "
    f"from {__name__} import serve; serve(sys.argv[2])"
)


class Remote:
    """Calls the methods of an instance of `target`, which is written "module:Class"."""

    def __init__(
        self,
        target: str,
        env: Mapping[str, str],
        python: str = sys.executable,
        cpus: Sequence[int] = (),
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # Closed by __exit__.
        self._process = subprocess.Popen(
            [python, "-c", _START, Path(__file__).parents[2], target],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, **env},
            start_new_session=True,  # The terminal's signals are for the parent to handle.
            preexec_fn=(lambda: os.sched_setaffinity(0, cpus)) if cpus else None,
        )

    def __enter__(self) -> "Remote":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()
        for line in self._log_lines():
            if line.startswith("zentf"):
                print(line, file=sys.stderr)
        self._log.close()

    def call(self, method: str, *args: Any) -> Any:
        """Run the method. Between calls the process is stopped, so its threads cannot spin."""
        assert self._process.stdin and self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        try:
            pickle.dump((method, args), self._process.stdin)
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise Failure(
                ": ".join([f"Python ended ({ending})", *self._log_lines()[-1:]])
            ) from None
        self._process.send_signal(signal.SIGSTOP)
        if isinstance(reply, Failure):
            raise reply
        return reply

    def _log_lines(self) -> list[str]:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip().splitlines()


def start_runner(env: Mapping[str, str], cpus: Sequence[int] = ()) -> Remote:
    return Remote("zentf._cli.runner:Runner", env, cpus=cpus)


def start_tune_runner(env: Mapping[str, str]) -> Remote:
    return Remote("zentf._cli.tune_runner:TuneRunner", env)


def start_loaded_runner(cpus: Sequence[int] = ()) -> Remote:
    return Remote("zentf._cli.loaded_runner:LoadedRunner", {}, cpus=cpus)


def start_onnx_runner(env: Mapping[str, str], cpus: Sequence[int] = ()) -> Remote:
    return Remote("zentf._cli.onnx_runner:OnnxRunner", env, cpus=cpus)


def start_torch_runner(env: Mapping[str, str]) -> Remote:
    return Remote("zentf._cli.torch_runner:TorchRunner", env)


def serve(target: str) -> None:
    """Answer a Remote."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # Never be left behind, stopped.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Some libraries log to standard output.
    module, name = target.split(":")
    instance = None
    while True:
        method, args = pickle.load(sys.stdin.buffer)
        try:
            instance = instance or getattr(importlib.import_module(module), name)()
            reply = getattr(instance, method)(*args)
        except Exception as error:
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if missing in ("onnxruntime", "numpy") and name == "OnnxRunner":
                reply = Failure("ONNX Runtime is not installed; run `pip install onnxruntime`")
            elif missing == "numpy" and name == "LoadedRunner":
                reply = Failure("NumPy is not installed; run `pip install numpy`")
            elif missing in ("tensorflow", "numpy"):
                reply = Failure("TensorFlow is not installed; run `pip install tensorflow-cpu`")
            else:
                reply = error if isinstance(error, Refused) else Failure(summary(error))
        pickle.dump(reply, replies)
        replies.flush()
