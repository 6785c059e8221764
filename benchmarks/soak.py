"""What a server meets over days, stock beside the plugin: many callers, shapes and models."""

import argparse
import contextlib
import gc
import os
import resource
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from zentf._cli import timing
from zentf._cli.process import Remote
from zentf._failure import Failure

CALLERS = 8
ENGINES = {"stock": {"TF_ENABLE_ZENDNN_OPTS": "0"}, "zentf": {}}


class Server:
    """Serves a network of convolutions, attention and dense layers, for images of any size."""

    def export(self, path: str) -> None:
        import keras
        from keras import layers

        keras.utils.set_random_seed(0)
        x = image = keras.Input((None, None, 3))
        for width, stride in ((32, 2), (64, 2), (64, 1), (128, 2)):
            x = layers.Conv2D(width, 3, stride, padding="same")(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        x = layers.Reshape((-1, 128))(x)
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.GlobalAveragePooling1D()(x)
        for width in (2048, 2048, 100):
            x = layers.Dense(width, activation="gelu")(x)
        keras.Model(image, x).export(path, verbose=False)

    def load(self, path: str) -> None:
        import tensorflow as tf

        self._model = tf.saved_model.load(path)
        self._serve(64, 64)

    def _serve(self, height: int, width: int, model: Any = None) -> Any:
        image = np.ones((1, height, width, 3), np.float32)
        return (model or self._model).serve(image).numpy()

    def burst(self, seconds: float) -> list[float]:
        """Return the time per answer while all callers call at once."""
        start = time.perf_counter()
        with ThreadPoolExecutor(CALLERS) as pool:
            bursts = pool.map(
                timing.burst, [lambda: self._serve(96, 96)] * CALLERS, [seconds] * CALLERS
            )
            calls = sum(len(burst) + 1 for burst in bursts)
        return [(time.perf_counter() - start) / calls]

    def shapes(self, count: int) -> list[float]:
        """Return the memory after each quarter of `count` distinct shapes, from all callers."""
        sides = [(height, width) for height in range(16, 116) for width in range(16, 116)]
        chosen = np.random.default_rng(0).permutation(sides)[:count]
        memory = []
        with ThreadPoolExecutor(CALLERS) as pool:
            for quarter in np.array_split(chosen, 4):
                list(pool.map(lambda side: self._serve(*side), quarter))
                memory.append(timing.memory_mb("VmRSS"))
        return memory

    def reloads(self, path: str, count: int) -> list[float]:
        """Return the memory before, and after each quarter of, `count` loads that are dropped."""
        import tensorflow as tf

        memory = [timing.memory_mb("VmRSS")]
        for quarter in np.array_split(range(count), 4):
            for _ in quarter:
                self._serve(64, 64, tf.saved_model.load(path))
                gc.collect()
            memory.append(timing.memory_mb("VmRSS"))
        return memory

    def idle_cpu_percent(self) -> float:
        self._serve(96, 96)
        time.sleep(0.1)
        start = time.process_time()
        time.sleep(1)
        return 100 * (time.process_time() - start)

    def forked_child(self, serves: bool) -> str:
        if (child := os.fork()) == 0:
            signal.alarm(5)
            try:
                if serves:
                    self._serve(64, 64)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return {0: "works", -signal.SIGALRM: "hangs"}.get(status, f"fails ({status})")

    def failed_allocation(self) -> str:
        """Ask for a product of 4 TB under a limit of 1 TB, and then for an ordinary answer."""
        import tensorflow as tf

        resource.setrlimit(resource.RLIMIT_AS, (2**40, resource.getrlimit(resource.RLIMIT_AS)[1]))
        outer = tf.function(lambda x: tf.nn.relu(tf.matmul(x, x, transpose_b=True)))
        try:
            outer(tf.ones((2**20, 2)))
        except tf.errors.OpError as error:
            self._serve(64, 64)
            return f"{type(error).__name__}, then serves"
        return "no error"


def report(title: str, servers: dict[str, Remote], method: str, *args: Any) -> None:
    print(title)
    for name, server in servers.items():
        try:
            result = server.call(method, *args)
        except Failure as failure:
            result = str(failure)
        if isinstance(result, list):
            result = " ".join(f"{megabytes:6.0f}" for megabytes in result)
        print(f"  {name:6} {round(result, 2) if isinstance(result, float) else result}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="turns of half a second")
    parser.add_argument("--shapes", type=int, default=2000)
    parser.add_argument("--reloads", type=int, default=50)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(tempfile.TemporaryDirectory())
        with Remote("benchmarks.soak:Server", ENGINES["stock"]) as exporter:
            exporter.call("export", path)
        servers = {
            name: stack.enter_context(Remote("benchmarks.soak:Server", env))
            for name, env in ENGINES.items()
        }
        for server in servers.values():
            server.call("load", path)
        rounds = list(timing.take_turns(servers, args.rounds, 0.5))
        print(f"Answers per second with {CALLERS} callers")
        for name in servers:
            print(f"  {name:6} {len(rounds) / sum(turns[name][0] for turns in rounds):.0f}")
        report(f"MB after each quarter of {args.shapes} shapes", servers, "shapes", args.shapes)
        title = f"MB before and after each quarter of {args.reloads} reloads"
        report(title, servers, "reloads", path, args.reloads)
        report("Percent of a CPU when idle", servers, "idle_cpu_percent")
        report("A forked child that only exits", servers, "forked_child", False)
        report("A forked child that serves", servers, "forked_child", True)
        report("A failed allocation", servers, "failed_allocation")


if __name__ == "__main__":
    main()
