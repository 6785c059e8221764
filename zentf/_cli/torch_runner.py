"""The side of `zentf doctor` that needs PyTorch."""

from typing import Any

import torch

from zentf import _library
from zentf._torch import backend, engine, weights


class TorchRunner:
    def proof(self) -> dict[str, Any]:
        """Compile a small network as a user would, and hold it to the same in float64."""
        report = {"version": str(torch.__version__), "reason": backend.inactive_reason()}
        if report["reason"]:
            return report
        torch.manual_seed(0)
        network = torch.nn.Sequential(
            torch.nn.Linear(64, 96), torch.nn.ReLU(), torch.nn.Linear(96, 10)
        )
        x = torch.randn(8, 64)
        with torch.no_grad():
            output = torch.compile(network, backend="zentf")(x)
            exact = network.double()(x.double())
        return report | {
            "threads": torch.get_num_threads(),
            "shares_threads": engine.parallel_for() is not None,
            "sees_writes": weights.marks_work(),
            "kernel_calls": {op: count for op, count in _library.kernel_calls().items() if count},
            "difference": float((output - exact).abs().max() / exact.abs().max()),
        }
