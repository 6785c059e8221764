"""Score a data set across two tf.distribute workers.

Run by itself, it starts both on this machine. On a cluster, install the plugin on each host and run
it there with TF_CONFIG set.
"""

import argparse
import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import tensorflow as tf

import zentf

WORKERS, BATCH = 2, 64


def data() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((8 * BATCH, 32), np.float32)


def build() -> keras.Model:
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(128, activation="relu") for _ in range(2)]
    return keras.Sequential([keras.Input((32,)), *hidden, keras.layers.Dense(4)])


def work(output: str | None) -> None:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = build()
    worker = strategy.cluster_resolver.task_id

    # Each worker scores its part of a batch, and all of them receive the whole result.
    score = tf.function(lambda part: strategy.gather(strategy.run(model, (part,)), axis=0))
    parts = data().reshape(-1, WORKERS, BATCH // WORKERS, 32)[:, worker]
    scores = np.concatenate([score(part) for part in parts])

    calls = zentf.kernel_calls()["_ZentfMatMul"]
    sys.stdout.write(f"worker {worker}: {len(scores)} scores, {calls} calls of _ZentfMatMul\n")
    if output and worker == 0:
        np.save(output, scores)


def launch() -> None:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(WORKERS)]
    cluster = {"worker": [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]}
    for listener in listeners:
        listener.close()
    workers = []
    for index in range(WORKERS):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        env = os.environ | {"TF_CONFIG": config}
        workers.append(subprocess.Popen([sys.executable, *sys.argv], env=env))
    try:
        for _ in workers:
            if os.wait()[1] != 0:
                sys.exit("a worker failed")
    finally:
        for worker in workers:
            worker.kill()  # Else it would wait for the one that failed.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", help="a .npy file for the scores")
    output = parser.parse_args().output
    if "TF_CONFIG" in os.environ:
        work(output)
    else:
        launch()


if __name__ == "__main__":
    main()
