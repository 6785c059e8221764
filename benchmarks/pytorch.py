"""Time torch.compile's backends beside eager PyTorch, and generation beside llama.cpp.

Each engine is a process of its own with empty caches, and they take short turns. Inductor and AMD's
zentorch have their weights frozen, without which they gain little.
"""

import argparse
import contextlib
import importlib
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.language_models import Sizes
from zentf._cli import timing
from zentf._cli.process import Remote

CASES = (
    "resnet50:1 mobilenet_v2:1 mobilenet_v2:8 efficientnet_b0:1 convnext_tiny:1 swin_t:1 "
    "vit_base:1 bert_base:1 t5_small:1 whisper_tiny:1 dlrm:256 llama_decode:32"
)
_GENERATION = "llama_decode"  # Its size is the number of new tokens.
_PROMPT_TOKENS = 8


def _in_pytorch(backend: str, name: str, size: int) -> Callable[[], Any]:
    import torch  # llama.cpp's environment has none.

    from benchmarks import pytorch_models

    def compiled(function: Any) -> Any:
        return function if backend == "eager" else torch.compile(function, backend=backend)

    if backend == "zentorch":
        importlib.import_module(backend)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    if name == _GENERATION:
        model = pytorch_models.llama(Sizes()).eval()
        model.forward = compiled(model.forward)
        ids = torch.randint(3, Sizes().vocabulary, (1, _PROMPT_TOKENS))
        lengths = {"min_new_tokens": size, "max_new_tokens": size, "pad_token_id": 0}
        return lambda: model.generate(ids, cache_implementation="static", **lengths).numpy()
    model, inputs = pytorch_models.MODELS[name](size)
    fast = compiled(model.eval())
    return lambda: torch.utils._pytree.tree_leaves(fast(**inputs))[0].numpy()


class Program:
    def load(self, engine: str, name: str, size: int, scratch: Path) -> tuple[float, Any]:
        """Return the seconds of the first call, and the result."""
        if engine == "llama.cpp":
            from benchmarks.llama_cpp_peer import generation

            threads = len(os.sched_getaffinity(0))
            self._call = generation(scratch / "f32", Sizes(), _PROMPT_TOKENS, size, threads, None)
        else:
            self._call = _in_pytorch(engine, name, size)
        return timing.seconds_of(self._call), self._call()

    def burst(self, seconds: float) -> list[float]:
        return timing.burst(self._call, seconds)


def report(case: str, args: argparse.Namespace) -> None:
    name, _, size = case.partition(":")
    pythons = dict.fromkeys(["eager", *args.peers, "zentf"], sys.executable)
    if name == _GENERATION and args.llama:
        pythons["llama.cpp"] = args.llama
    remotes, firsts, results = {}, {}, {}
    with contextlib.ExitStack() as stack:
        for engine, python in pythons.items():
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            env = {
                "TORCHINDUCTOR_FREEZING": "1",
                "TORCHINDUCTOR_CACHE_DIR": scratch,
                "TMPDIR": scratch,
            }
            remotes[engine] = stack.enter_context(Remote("benchmarks.pytorch:Program", env, python))
            loaded = remotes[engine].call("load", engine, name, int(size or 1), Path(scratch))
            firsts[engine], results[engine] = loaded
        turns = list(timing.take_turns(remotes, args.rounds, 0.15))
    bursts = {engine: [each[engine] for each in turns] for engine in remotes}
    for engine, own in bursts.items():
        ms = 1e3 * statistics.median(map(statistics.median, own))
        error = timing.largest_difference([results[engine]], [results["eager"]])
        line = f"{case:18} {engine:10} {ms:9.2f} ms  first call {firsts[engine]:5.1f} s"
        line += f"  zentf's lead {timing.speedup(bursts['zentf'], own):5.2f}"
        # llama.cpp has other weights.
        print(line if engine == "llama.cpp" else f"{line}  error {error:.0e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES.split(), help=CASES)
    parser.add_argument(
        "--peers",
        type=lambda names: list(filter(None, names.split(","))),
        default=["inductor"],
        help="inductor,zentorch",
    )
    parser.add_argument("--llama", metavar="PYTHON", help="with llama-cpp-python and gguf")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    for case in args.cases:
        report(case, args)


if __name__ == "__main__":
    main()
