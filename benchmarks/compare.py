"""Time engines side by side on the same SavedModels, and check that their outputs agree.

Each engine is a process of its own. They take short turns while the others are stopped, so a
drifting machine or a spinning thread pool touches all of them alike.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.precisions import PRECISIONS, STOCK
from zentf import _library
from zentf._cli import timing
from zentf._cli.process import Remote
from zentf._failure import Failure

SUITES = {
    "main": "resnet50:1 resnet50:8 mobilenet_v2:1 mobilenet_v2:8 bert_base:1 bert_base:8 "
    "gpt2_step:1 dlrm:1 dlrm:256 dien:1 dien:128",
    "vision": "convnext_tiny:1 densenet121:1 efficientnet_b0:1 efficientnet_v2_b0:1 inception_v3:1 "
    "inception_resnet_v2:1 mobilenet:1 mobilenet_v3:1 nasnet_mobile:1 resnet50_v2:1 vgg16:1 "
    "xception:1 unet:1",
    "text": "hf_minilm:1 hf_distilbert:1 hf_bert:1 hf_roberta:1 hf_distilgpt2:1 lstm:1 lstm:32",
    "shipped": "video:1 unet_3d:1 denoiser:1 retrieval:32",
    "bfloat16": "resnet50_bf16:1 bert_base_bf16:1",
    "quantised": "encoder:1 encoder_f16:1 encoder_int8:1 encoder_int4:1 mobilenet_v2_qat:1",
}
PEERS = (
    *("onnxruntime", "onnxruntime-int8", "onnxruntime-int4", "onnxruntime-calibrated"),
    *("openvino", "openvino-bf16", "openvino-calibrated"),
    *("zentf-onnx", "zentf-onnx-int8", "zentf-onnx-int4", "zentf-onnx-calibrated"),
)


@dataclass(frozen=True)
class Engine:
    runtime: str = "tensorflow"
    env: dict[str, str] = field(default_factory=dict)
    python: str = ""  # The option that names its interpreter, if it cannot share ours.


ENGINES = {
    "stock": Engine(env=STOCK),
    "onednn": Engine(env=STOCK | {"TF_ENABLE_ONEDNN_OPTS": "1"}),
    "no-onednn": Engine(env=STOCK | {"TF_ENABLE_ONEDNN_OPTS": "0"}),
    "xla": Engine("xla", STOCK),
    **{name: Engine(name, STOCK | {"ORT_DISABLE_TELEMETRY": "1"}, "peers") for name in PEERS},
    # What AMD's own set-up script recommends.
    "amd": Engine(
        env={
            "TF_ENABLE_ZENDNN_OPTS": "1",
            "TF_ENABLE_ONEDNN_OPTS": "0",
            "ZENDNNL_MATMUL_ALGO": "1",
            "USE_ZENDNN_MATMUL_DIRECT": "1",
            "KMP_BLOCKTIME": "1",
            "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
            "TF_NUM_INTEROP_THREADS": "1",
        },
        python="amd",
    ),
    "zentf": Engine(),
    "zentf-compile": Engine("compile"),
    "zentf-calibrated": Engine("calibrated"),
    "zentf-loaded": Engine("loaded"),
    **{f"zentf-{name}": Engine(env=env) for name, env in PRECISIONS.items()},
    **{f"zentf-compile-{name}": Engine("compile", env) for name, env in PRECISIONS.items()},
}


def exported(name: str, batch: str, cases: list[str], models: Path) -> Path:
    folder = models.absolute() / name
    if not (folder / f"inputs_{batch}.npz").exists():
        batches = [case.partition(":")[2] or "1" for case in cases if case.split(":")[0] == name]
        command = [sys.executable, "-m", "benchmarks.export", name, str(folder), *batches]
        result = subprocess.run(command, env=os.environ | STOCK, capture_output=True, check=False)
        if result.returncode != 0:
            sys.exit(result.stderr.decode())
    return folder


def measure(folder: Path, batch: str, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    remotes, starts = {}, {}
    with contextlib.ExitStack() as stack:
        for name in args.engines:
            engine = ENGINES[name]
            python = getattr(args, engine.python, sys.executable)
            remote = stack.enter_context(Remote("benchmarks.runtimes:Runtime", engine.env, python))
            try:
                starts[name] = remote.call("load", engine.runtime, folder, batch)
                remotes[name] = remote
            except Failure as failure:
                if name == args.engines[0]:
                    raise
                print(f"{name} fails on {folder.name}: {failure}", flush=True)
        rounds = list(timing.take_turns(remotes, args.rounds, args.seconds))
    bursts = {name: [turns[name] for turns in rounds] for name in remotes}
    first = args.engines[0]

    def lead(name: str) -> float:
        rivals = [rival for rival in bursts if rival != name and not rival.startswith("zentf")]
        return min((timing.speedup(bursts[name], bursts[rival]) for rival in rivals), default=1.0)

    return {
        name: {
            "ms": 1e3 * statistics.median(map(statistics.median, bursts[name])),
            "speedup": timing.speedup(bursts[name], bursts[first]),
            "lead": lead(name),
            "error": timing.largest_difference([start["output"]], [starts[first]["output"]]),
            "first_call_s": start["first_call_s"],
            "peak_mb": start["peak_mb"],
        }
        for name, start in starts.items()
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["main"], help=f"MODEL:BATCH or {list(SUITES)}")
    parser.add_argument(
        "--engines",
        type=lambda text: text.split(","),
        default="stock,onednn,zentf",
        help=f"the first is the baseline; any of {','.join(ENGINES)}",
    )
    parser.add_argument("--peers", metavar="PYTHON", help="with onnxruntime, openvino and tf2onnx")
    parser.add_argument("--amd", metavar="PYTHON", help="with AMD's package")
    parser.add_argument(
        "--models", type=Path, default="build/models", help="where exports are kept"
    )
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.15, help="length of one turn")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    args = parser.parse_args()
    for name in args.engines:
        if name not in ENGINES:
            parser.error(f"no engine named {name}")
        if not getattr(args, ENGINES[name].python, True):
            parser.error(f"{name} needs --{ENGINES[name].python} PYTHON")
    return args


def main() -> None:
    args = parse_arguments()
    cases = [case for word in args.cases for case in SUITES.get(word, word).split()]
    results: dict[str, Any] = {}
    machine = {"cpu": _library.text("cpu_name"), "threads": _library.thread_budget()}
    print(f"{machine['cpu']}, {machine['threads']} threads, {_library.text('isa')}")
    for case in cases:
        name, _, batch = case.partition(":")
        batch = batch or "1"
        results[case] = measure(exported(name, batch, cases, args.models), batch, args)
        for engine, r in results[case].items():
            print(
                f"{case:22} {engine:18} {r['ms']:9.3f} ms  speed-up {r['speedup']:5.2f}  "
                f"lead {r['lead']:4.2f}  error {r['error']:.0e}  "
                f"first call {r['first_call_s']:4.1f} s  peak {r['peak_mb']:5.0f} MB",
                flush=True,
            )
        if args.json:
            args.json.write_text(json.dumps(machine | {"cases": results}, indent=1) + "\n")
    for engine in args.engines:
        if ratios := [result[engine]["speedup"] for result in results.values() if engine in result]:
            mean = statistics.geometric_mean(ratios)
            print(f"geomean {engine:18} {mean:5.2f}x over {len(ratios)} of {len(results)} cases")


if __name__ == "__main__":
    main()
