"""What `torch.compile(model, backend="zentf")` finds through our entry point."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

import zentf
from zentf import _fallbacks
from zentf._torch.program import Program
from zentf._torch.resizing import keep_resizing_whole

_OPTIONS = ("weights", "activations", "calibration")
_TRAINS = "autograd records it, so it stays with PyTorch. For inference, use torch.no_grad()"


def backend(
    module: fx.GraphModule,
    example_inputs: list[Any],
    options: Mapping[str, Any] = {},
    mode: str | None = None,
) -> Callable[..., Any]:
    """Return what runs a graph of Dynamo's. The modes are Inductor's, and change nothing here."""
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"options has the unknown {sorted(unknown)}; valid: {', '.join(_OPTIONS)}")
    precision = zentf._precision(
        weights=options.get("weights"), activations=options.get("activations")
    )
    if _needs_gradients(module):
        return _in_pytorch(module)

    def for_inference(graph: fx.GraphModule, _inputs: list[Any]) -> Any:
        parameters = TracingContext.get().fw_metadata.static_input_indices
        return Program(graph, parameters, precision)

    keep_resizing_whole(module)
    compiler = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=lambda graph, _inputs: make_boxed_func(graph.forward),
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled


def _needs_gradients(module: fx.GraphModule) -> bool:
    results = (
        node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes
    )
    return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in results)


def _in_pytorch(module: fx.GraphModule) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        _fallbacks.note("torch.compile", _TRAINS)
        return module.forward(*arguments)

    return call
