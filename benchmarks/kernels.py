"""Single kernels on shapes from real models, beside stock TensorFlow and NumPy's BLAS.

The hardware's limit is measured in the same turns: the FMA peak or, for one row times a large
matrix, the read bandwidth. Winograd can pass the peak, as operations are counted the direct way.
"""

import argparse
import contextlib
import json
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.precisions import PRECISIONS, STOCK
from zentf import _library
from zentf._cli import timing
from zentf._cli.process import Remote

Call = Callable[[], Any]
BYTES_PER_WEIGHT = {"float32": 4, "w8a8": 1, "w4a8": 5 / 8}


@dataclass(frozen=True)
class Case:
    name: str
    input: tuple[int, ...]
    weights: tuple[int, ...]  # Four dimensions make a convolution.
    stride: int = 1
    depthwise: bool = False

    def bound_by_memory(self) -> bool:
        return len(self.input) == 2 and self.input[0] == 1

    def takes_integers(self) -> bool:
        """A small layer does not, nor does one that scores a vocabulary with no norm before it."""
        depth, columns = self.weights[-2:]
        return len(self.weights) == 2 and depth * columns >= 2**16 and columns < 16 * depth

    def work(self, precision: str) -> float:
        """Return the bytes of weights if they are the limit, or else the operations."""
        if self.bound_by_memory():
            return BYTES_PER_WEIGHT[precision] * math.prod(self.weights)
        return 2 * math.prod(self.input[:-1]) / self.stride**2 * math.prod(self.weights)


CASES = [
    Case("square 2048", (2048, 2048), (2048, 2048)),
    Case("bert feed-forward in, batch 8", (1024, 768), (768, 3072)),
    Case("bert feed-forward out, batch 8", (1024, 3072), (3072, 768)),
    Case("bert projection, batch 1", (128, 768), (768, 768)),
    Case("dlrm top, batch 256", (256, 1024), (1024, 1024)),
    Case("minilm on a sentence", (16, 384), (384, 1536)),
    Case("gru step, batch 128", (128, 36), (36, 108)),
    Case("gpt2 head, one row", (1, 768), (768, 50257)),
    Case("llama feed-forward, one row", (1, 4096), (4096, 11008)),
    Case("resnet stem", (1, 224, 224, 3), (7, 7, 3, 64), stride=2),
    Case("resnet 1x1", (1, 56, 56, 64), (1, 1, 64, 256)),
    Case("resnet 3x3 at 56", (1, 56, 56, 64), (3, 3, 64, 64)),
    Case("resnet 3x3 at 14", (1, 14, 14, 256), (3, 3, 256, 256)),
    Case("mobilenet depthwise", (1, 56, 56, 144), (3, 3, 144, 1), depthwise=True),
]


def ours(case: Case, x: np.ndarray, weights: np.ndarray, threads: int) -> Call:
    import _zentf

    kind = "Depthwise" if case.depthwise else "Ordinary"
    window = f"strides=[{case.stride},{case.stride}] same"
    operation = "MatMul" if weights.ndim == 2 else f"Conv{{{kind} window={{{window}}}}}"
    model = _zentf.Model(f"""
        %x = input : Float{list(x.shape)}
        %w = weight : Float{list(weights.shape)}
        %y = {operation}(%x, %w)
        return %y
    """)
    return lambda: model(x, weights, threads=threads, version=0)[0]


def stock(case: Case, x: np.ndarray, weights: np.ndarray, _: int) -> Call:
    import tensorflow as tf

    a, b = tf.constant(x), tf.constant(weights)
    if weights.ndim == 2:
        return lambda: tf.matmul(a, b)
    conv = tf.nn.depthwise_conv2d if case.depthwise else tf.nn.conv2d
    return lambda: conv(a, b, [1, case.stride, case.stride, 1], "SAME")


def blas(_: Case, x: np.ndarray, weights: np.ndarray, __: int) -> Call:
    return lambda: x @ weights


ENGINES = {"zentf": ours, "stock": stock, "numpy": blas}


class Timer:
    def load(self, engine: str, index: int, threads: int) -> Any:
        """Prepare a case and return its output."""
        case, rng = CASES[index], np.random.default_rng(0)
        x, weights = (rng.standard_normal(s, np.float32) for s in (case.input, case.weights))
        self._call = ENGINES[engine](case, x, weights, threads)
        return np.array(self._call())

    def load_limit(self, index: int, threads: int) -> float:
        """Prepare the probe of a case's limit, and return the work in one call of it."""
        import _zentf

        if CASES[index].bound_by_memory():
            values = np.ones(CASES[index].weights, np.float32)
            self._call = lambda: _zentf.read(values, threads)
            return values.nbytes
        self._call = lambda: _zentf.multiply_add(10**6, threads)
        return float(self._call())

    def burst(self, seconds: float) -> list[float]:
        return timing.burst(self._call, seconds)


def measure(
    timers: dict[str, Remote], index: int, threads: int, args: argparse.Namespace
) -> dict[str, float]:
    case = CASES[index]
    engines = [name for name in ENGINES if name != "numpy" or len(case.weights) == 2]
    outputs = {name: timers[name].call("load", name, index, threads) for name in engines}
    work = {name: case.work(args.precision if name == "zentf" else "float32") for name in engines}
    work["limit"] = timers["limit"].call("load_limit", index, threads)
    rounds = list(
        timing.take_turns({name: timers[name] for name in work}, args.rounds, args.seconds)
    )
    rates = {name: [work[name] / statistics.median(r[name]) / 1e9 for r in rounds] for name in work}
    shares = (a / b for a, b in zip(rates["zentf"], rates["limit"], strict=True))
    return {name: statistics.median(values) for name, values in rates.items()} | {
        "share": statistics.median(shares),
        "error": timing.largest_difference([outputs["zentf"]], [outputs["stock"]]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names have one of these")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.05, help="length of one turn")
    parser.add_argument("--json", type=Path, help="also write every figure here")
    parser.add_argument(
        "--precision",
        choices=list(BYTES_PER_WEIGHT),
        default="float32",
        help="of our dense layers and the limit",
    )
    args = parser.parse_args()
    print(f"{_library.text('cpu_name')}, {_library.text('isa')}")
    results = []
    for threads in args.threads:
        budget = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        columns = [*ENGINES, "limit"]
        print(f"\n{f'{threads} thread(s)':40}{''.join(f'{c:>8}' for c in columns)}  share  error")
        with contextlib.ExitStack() as stack:
            env = budget | STOCK | PRECISIONS[args.precision]
            timers = {
                c: stack.enter_context(Remote("benchmarks.kernels:Timer", env)) for c in columns
            }
            for index, case in enumerate(CASES):
                if args.words and not any(word in case.name for word in args.words):
                    continue
                if args.precision != "float32" and not case.takes_integers():
                    continue
                r = measure(timers, index, threads, args)
                unit = "GB/s" if case.bound_by_memory() else "GFLOP/s"
                rates = "".join(f"{r[c]:8.1f}" if c in r else f"{'-':>8}" for c in columns)
                print(
                    f"{case.name:32}{unit:8}{rates}  {r['share']:5.0%}  {r['error']:.0e}",
                    flush=True,
                )
                results.append({"case": case.name, "threads": threads, "unit": unit} | r)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
