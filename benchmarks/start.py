"""Time a new process from its start to its first answer, and weigh its memory, beside ONNX Runtime.

The models' files are in the page cache. Memory is the proportional set size, in which the processes
that share a page divide it among themselves.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.compare import exported
from benchmarks.runtimes import zentf_file
from zentf import _library

WORKER = """
import sys
import numpy as np
inputs = {{f"x{{i:02}}": x for i, x in enumerate(np.load("inputs_1.npz").values())}}
{}
print(flush=True)
sys.stdin.read()
"""
LOADED = 'import zentf; model = zentf.load("model.zentf"); model(**inputs)'
COMPILED = 'import zentf; model = zentf.compile("saved_model"); model(*inputs.values())'
ONNX_RUNTIME = """
import onnxruntime
onnxruntime.set_default_logger_severity(3)
model = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
model.run(None, dict(zip(sorted(x.name for x in model.get_inputs()), inputs.values())))
"""
CONVERT = "import sys, pathlib, benchmarks.runtimes as r; r.onnx_file(pathlib.Path(sys.argv[1]))"
WORKERS = 4


def proportional_mb(pid: int) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def start(python: str, code: str, folder: Path, cache: str, count: int = 1) -> tuple[float, float]:
    """Return the seconds until `count` workers have answered, and their memory."""
    settings = {"ZENTF_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
    command, pipe = [python, "-c", WORKER.format(code)], subprocess.PIPE
    began = time.perf_counter()
    workers = [
        subprocess.Popen(command, cwd=folder, env=os.environ | settings, stdin=pipe, stdout=pipe)
        for _ in range(count)
    ]
    try:
        if not all(worker.stdout and worker.stdout.readline() for worker in workers):
            sys.exit(f"{folder.name}: a worker gave no answer")
        seconds = time.perf_counter() - began
        return seconds, sum(proportional_mb(worker.pid) for worker in workers)
    finally:
        for worker in workers:
            worker.communicate()


def measure(folder: Path, args: argparse.Namespace) -> None:
    zentf_file(folder)
    if args.peers:
        subprocess.run([args.peers, "-c", CONVERT, str(folder)], check=True)
    with tempfile.TemporaryDirectory(dir=folder) as warm:

        def run(engine: str, count: int = 1) -> tuple[float, float]:
            with tempfile.TemporaryDirectory(dir=folder) as empty:
                cache = empty if engine.endswith("empty cache") else warm
                return start(*engines[engine], folder, cache, count)

        engines = {
            **(
                {"onnxruntime": (str(Path(args.peers).absolute()), ONNX_RUNTIME)}
                if args.peers
                else {}
            ),
            "zentf.load": (sys.executable, LOADED),
            "zentf.load, empty cache": (sys.executable, LOADED),
            **({"zentf.compile": (sys.executable, COMPILED)} if args.compile else {}),
        }
        _, *rounds = ({name: run(name) for name in engines} for _ in range(args.rounds + 1))
        for name in engines:
            seconds, mb = (statistics.median(each[name][i] for each in rounds) for i in (0, 1))
            print(
                f"{folder.name:14} {name:24} first answer {seconds:5.2f} s  {mb:5.0f} MB  "
                f"{WORKERS} workers {run(name, WORKERS)[1]:5.0f} MB",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mobilenet_v2", "resnet50", "bert_base"])
    parser.add_argument("--peers", metavar="PYTHON", help="with onnxruntime and tf2onnx")
    parser.add_argument("--compile", action="store_true", help="also start with TensorFlow")
    parser.add_argument("--models", type=Path, default="build/models", help="where they are kept")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print(f"{_library.text('cpu_name')}, {_library.thread_budget()} threads")
    for name in args.names:
        measure(exported(name, "1", [name], args.models), args)


if __name__ == "__main__":
    main()
