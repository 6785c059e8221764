"""Serve a Keras model over HTTP with Ray Serve, here or on the cluster at RAY_ADDRESS.

POST one example, as {"INPUT NAME": [...], ...}, and get {"score": [...]}. Requests that arrive
together run as one batch.
"""

import argparse
import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import zentf

MOST_BYTES = 16 << 20

Example = dict[str, np.ndarray]


def read_example(body: bytes, specs: dict[str, tf.TensorSpec]) -> Example:
    fields = json.loads(body)
    if not isinstance(fields, dict) or set(fields) != set(specs):
        raise ValueError(f"expected a JSON object with the keys {sorted(specs)}")
    example = {}
    for name, spec in specs.items():
        try:
            given = np.asarray(fields[name])
            with np.errstate(over="raise"):
                example[name] = given.astype(spec.dtype.as_numpy_dtype, casting="same_kind")
            if spec.dtype.is_integer and not np.array_equal(example[name], given):
                raise ValueError("a number is out of range")
            spec.shape[1:].assert_is_compatible_with(given.shape)
        except (TypeError, ValueError, FloatingPointError) as error:
            wanted = f"{spec.dtype.name} of shape {spec.shape[1:].as_list()}"
            raise ValueError(f"'{name}' must be {wanted}: {error}") from None
    return example


class Service:
    def __init__(self, model: Callable[..., Any], specs: dict[str, tf.TensorSpec]) -> None:
        self.model, self.specs = model, specs

    async def __call__(self, request: Request) -> JSONResponse:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                return JSONResponse({"error": f"the body is over {MOST_BYTES} bytes"}, 413)
        try:
            example = read_example(bytes(body), self.specs)
        except (ValueError, RecursionError) as error:
            return JSONResponse({"error": f"bad request: {error}"}, 400)
        reply = await self.answer(example)
        return JSONResponse(reply, 422 if "error" in reply else 200)

    @serve.batch(max_batch_size=64, batch_wait_timeout_s=0.002)  # type: ignore[untyped-decorator]
    async def answer(self, examples: list[Example]) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self.score, examples)  # The next batch gathers meanwhile.

    def score(self, examples: list[Example]) -> list[dict[str, Any]]:
        try:
            scores = self.model({n: np.stack([each[n] for each in examples]) for n in self.specs})
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            if len(examples) == 1:
                return [{"error": str(error)}]
            # Their lengths differ, or one has an id out of range. It must not fail the others.
            return [self.score([example])[0] for example in examples]
        not_finite = {"error": "the model's output for this example is not finite"}
        return [{"score": row.tolist()} if np.isfinite(row).all() else not_finite for row in scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .keras file of a model with one output")
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 opens it to the network")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--cores", type=int, default=1, help="for each replica")
    args = parser.parse_args()

    original = keras.saving.load_model(args.model, compile=False)
    inputs = {x.name: x for x in original.inputs}
    model = zentf.compile(keras.Model(inputs, original.outputs[0]))  # It travels with its weights.
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in inputs.items()}

    serve.start(http_options={"host": args.host, "port": args.port})
    deployment = serve.deployment(
        Service,
        num_replicas=args.replicas,
        max_ongoing_requests=128,  # Two batches.
        ray_actor_options={"num_cpus": args.cores},  # zentf obeys it, through OMP_NUM_THREADS.
    )
    serve.run(deployment.bind(model, specs), blocking=True)


if __name__ == "__main__":
    main()
