"""Score Parquet files with a model on Ray Data, here or on the cluster at RAY_ADDRESS.

Each input of the model needs a column of its name. The output has all the columns, and "score".
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray_model import HELP, open_model


class Scorer:
    def __init__(self, model: Callable[..., Any], names: list[str]) -> None:
        self.model, self.names = model, names

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # A column of lists arrives as an array of arrays.
        inputs = {name: np.stack(list(batch[name])) for name in self.names}
        return batch | {"score": self.model(inputs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help=HELP)
    parser.add_argument("source", help="a Parquet file or folder, or a URL that all nodes can read")
    parser.add_argument("target", help="the folder for the results")
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--cores", type=int, default=1, help="for each copy of the model")
    args = parser.parse_args()

    model, inputs, _ = open_model(args.model)

    ray.init()
    rows = ray.data.read_parquet(args.source)
    if missing := sorted(set(inputs) - set(rows.columns())):
        parser.error(f"{args.source} has no column for the inputs {missing}")
    cpus = int(ray.cluster_resources()["CPU"])
    if not 1 <= args.cores <= cpus:
        parser.error(f"--cores must be from 1 to {cpus}")
    rows.map_batches(
        Scorer,
        fn_constructor_args=(model, list(inputs)),
        batch_size=args.batch,
        num_cpus=args.cores,  # Ray passes it on as OMP_NUM_THREADS, which zentf obeys.
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=cpus // args.cores),
    ).write_parquet(args.target, ray_remote_args={"num_cpus": 0})


if __name__ == "__main__":
    main()
