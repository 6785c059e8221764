"""Time Keras's own ways of calling a model: stock, with the plugin, and under patch_keras."""

import contextlib
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

import zentf
from zentf._cli import timing
from zentf._cli.process import Remote

CASES = (
    *(("mlp", "predict", 1), ("mlp", "predict", 4096), ("mlp", "predict_on_batch", 1)),
    *(("mlp", "__call__", 1), ("mobilenet_v2", "predict", 1), ("mobilenet_v2", "__call__", 1)),
)
ENGINES = {"stock": {"TF_ENABLE_ZENDNN_OPTS": "0"}, "plugin": {}, "patched": {}}


class Program:
    def load(self, name: str, method: str, rows: int, patched: bool) -> None:
        import keras

        if patched:
            zentf.patch_keras()
        if name == "mlp":
            layers = [keras.layers.Dense(width, "relu") for width in (256, 256, 128, 10)]
            model = keras.Sequential([keras.Input((64,)), *layers])
        else:
            model = keras.applications.MobileNetV2(weights=None)
        x = np.random.default_rng(0).standard_normal((rows, *model.input_shape[1:]), np.float32)
        options = {"verbose": 0} if method == "predict" else {}
        self._call: Callable[[], Any] = lambda: np.asarray(getattr(model, method)(x, **options))
        self._call()

    def burst(self, seconds: float) -> list[float]:
        return timing.burst(self._call, seconds)


def main() -> None:
    print("| Model | Call | Rows | Stock, ms | Plugin alone, ms | Patched, ms | Speed-up |")
    for case in CASES:
        with contextlib.ExitStack() as stack:
            remotes = {}
            for name, env in ENGINES.items():
                remotes[name] = stack.enter_context(Remote("benchmarks.keras_calls:Program", env))
                remotes[name].call("load", *case, name == "patched")
            rounds = list(timing.take_turns(remotes, 9, 0.15))
        bursts = {name: [turns[name] for turns in rounds] for name in remotes}
        times = [1e3 * statistics.median(map(statistics.median, each)) for each in bursts.values()]
        speedup = timing.speedup(bursts["patched"], bursts["stock"])
        print("|", *(f"{cell} |" for cell in (*case, *(f"{x:.3g}" for x in (*times, speedup)))))


if __name__ == "__main__":
    main()
