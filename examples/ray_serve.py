"""Serve a model over HTTP with Ray Serve, here or on the cluster at RAY_ADDRESS.

POST one example, as {"INPUT NAME": [...], ...}, and get {"score": [...]}. Requests that arrive
together run as one batch.
"""

import argparse
import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ray import serve
from ray_model import HELP, Specs, open_model
from starlette.requests import Request
from starlette.responses import JSONResponse

MOST_BYTES = 16 << 20

Example = dict[str, np.ndarray]


def read_example(body: bytes, specs: Specs) -> Example:
    fields = json.loads(body)
    if not isinstance(fields, dict) or set(fields) != set(specs):
        raise ValueError(f"expected a JSON object with the keys {sorted(specs)}")
    example = {}
    for name, ((_, *shape), dtype) in specs.items():
        try:
            given = np.asarray(fields[name])
            with np.errstate(over="raise"):
                example[name] = given.astype(dtype, casting="same_kind")
            if dtype.kind in "iu" and not np.array_equal(example[name], given):
                raise ValueError("a number is out of range")
            sizes = zip(shape, given.shape, strict=False)
            if given.ndim != len(shape) or any(wanted not in (None, n) for wanted, n in sizes):
                raise ValueError(f"its shape is {list(given.shape)}")
        except (TypeError, ValueError, FloatingPointError) as error:
            raise ValueError(f"'{name}' must be {dtype} of shape {shape}: {error}") from None
    return example


class Service:
    def __init__(
        self, model: Callable[..., Any], specs: Specs, rejections: tuple[type[Exception], ...]
    ) -> None:
        self.model, self.specs, self.rejections = model, specs, rejections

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

    @serve.batch(max_batch_size=64, batch_wait_timeout_s=0.002)
    async def answer(self, examples: list[Example]) -> list[dict[str, Any]]:
        return await asyncio.to_thread(self.score, examples)  # The next batch gathers meanwhile.

    def score(self, examples: list[Example]) -> list[dict[str, Any]]:
        try:
            scores = self.model({n: np.stack([each[n] for each in examples]) for n in self.specs})
        except self.rejections as error:
            if len(examples) == 1:
                return [{"error": str(error)}]
            # Their lengths differ, or one has an id out of range. It must not fail the others.
            return [self.score([example])[0] for example in examples]
        not_finite = {"error": "the model's output for this example is not finite"}
        return [{"score": row.tolist()} if np.isfinite(row).all() else not_finite for row in scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help=HELP)
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 opens it to the network")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--cores", type=int, default=1, help="for each replica")
    args = parser.parse_args()

    opened = open_model(args.model)

    serve.start(http_options={"host": args.host, "port": args.port})
    deployment = serve.deployment(
        Service,
        num_replicas=args.replicas,
        max_ongoing_requests=128,  # Two batches.
        ray_actor_options={"num_cpus": args.cores},  # zentf obeys it, through OMP_NUM_THREADS.
    )
    serve.run(deployment.bind(*opened), blocking=True)


if __name__ == "__main__":
    main()
