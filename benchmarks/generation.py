"""Time keras-hub's `generate` on stock TensorFlow and with the plugin, beside llama.cpp."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.language_models import Sizes, generate, generator, prompts
from benchmarks.precisions import PRECISIONS, STOCK
from zentf._cli import timing
from zentf._cli.process import Remote

LLAMA_FORMS = {"float32": None, "w8a8": "Q8_0", "w4a8": "Q4_0"}  # llama.cpp's like of each of ours.
SMALL = Sizes(vocabulary=32000, layers=4, heads=8, key_heads=2, width=512, hidden=1408)


@dataclass(frozen=True)
class Case:
    family: str
    sizes: Sizes
    prompt: int
    new: int
    batch: int = 1
    sampler: str = "greedy"


CASES = {
    "llama_decode": Case("llama", Sizes(), 8, 32),
    "llama_prompt": Case("llama", Sizes(), 256, 1),
    "gpt2_long": Case("gpt2", SMALL, 448, 64),
    "gemma_long": Case("gemma", SMALL, 448, 64),
    "mistral_batch": Case("mistral", SMALL, 16, 48, batch=4),
    "qwen3_top_k": Case("qwen3", SMALL, 16, 48, sampler="top_k"),
    "phi3_top_p": Case("phi3", SMALL, 16, 48, sampler="top_p"),
    "bart": Case("bart", SMALL, 16, 48),
}


class Program:
    def load(self, name: str, scratch: Path | None, form: str | None) -> Any:
        """Return the first call's tokens. With a scratch folder, it is llama.cpp's."""
        case = CASES[name]
        self._call: Callable[[], Any]
        if scratch:
            from benchmarks.llama_cpp_peer import generation

            threads = len(os.sched_getaffinity(0))
            self._call = generation(
                scratch / "model", case.sizes, case.prompt, case.new, threads, form
            )
            return self._call()
        from keras_hub import samplers

        model = generator(case.family, case.sizes)
        seeded = {"top_k": samplers.TopKSampler(seed=1), "top_p": samplers.TopPSampler(0.9, seed=1)}
        model.compile(sampler=seeded.get(case.sampler, case.sampler))
        lengths = [case.prompt] * case.batch
        inputs = prompts(case.family, case.sizes.vocabulary, lengths, case.prompt + case.new)
        self._call = lambda: generate(model, inputs)
        return self._call()

    def burst(self, seconds: float) -> list[float]:
        return timing.burst(self._call, seconds)


def report(name: str, llama_python: str | None, rounds: int, precision: str) -> None:
    engines = {
        "stock": (STOCK, sys.executable),
        "zentf": (PRECISIONS[precision], sys.executable),
    }
    if llama_python and CASES[name].family == "llama":
        engines["llama.cpp"] = ({}, llama_python)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        remotes, tokens = {}, {}
        for engine, (env, python) in engines.items():
            remote = stack.enter_context(Remote("benchmarks.generation:Program", env, python))
            tokens[engine] = remote.call(
                "load", name, scratch if engine == "llama.cpp" else None, LLAMA_FORMS[precision]
            )
            remotes[engine] = remote
        turns = list(timing.take_turns(remotes, rounds, 0.15))
    bursts = {engine: [each[engine] for each in turns] for engine in remotes}
    ms = {e: f"{1e3 * statistics.median(map(statistics.median, b)):.0f}" for e, b in bursts.items()}
    over = {e: f"{timing.speedup(bursts['zentf'], b):.2f}" for e, b in bursts.items()}
    same = "yes" if np.array_equal(tokens["stock"], tokens["zentf"]) else "no"
    cells = (name, ms["stock"], ms["zentf"], over["stock"], over.get("llama.cpp", "-"), same)
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--llama", metavar="PYTHON", help="with llama-cpp-python and gguf")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--precision", choices=list(LLAMA_FORMS), default="float32")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no case named {unknown.pop()}")
    print("| Case | Stock, ms | zentf, ms | Speed-up | Over llama.cpp | Stock's tokens |")
    for name in args.cases:
        report(name, args.llama, args.rounds, args.precision)


if __name__ == "__main__":
    main()
