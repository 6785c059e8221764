"""What `torch.compile(model, backend="zentf")` finds through our entry point."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import AttrSource
from torch._guards import TracingContext

from zentf import _fallbacks, _library, _precision
from zentf._torch.program import Program
from zentf._torch.resizing import keep_resizing_whole
from zentf._torch.signed_products import restore_signed_products

OLDEST_RELEASE = "2.14"

_OPTIONS = ("weights", "activations", "calibration")
_LARGEST_EPSILON = 1e-3
_TRAINS = "autograd records it, so it stays with PyTorch. For inference, use torch.no_grad()"
_NO_AVX2 = (
    "this CPU lacks AVX2 or FMA, so PyTorch's own kernels are faster; ZENTF_ISA=portable uses ours "
    "regardless"
)


def compiler(precision: Mapping[str, str], calibration: Iterable[Any] | None) -> Callable[..., Any]:
    """Return the decorator for zentf.compile, which reports bad options before the first call."""
    options: dict[str, Any] = dict(precision)
    if calibration is not None:
        options["calibration"] = _calibrator(precision, calibration)
    decorator: Callable[..., Any] = torch.compile(backend=backend, options=options)
    return decorator


def backend(
    module: fx.GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Return what runs a graph of Dynamo's. The modes are Inductor's, and change nothing here."""
    options = options or {}
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"options has the unknown {sorted(unknown)}; valid: {', '.join(_OPTIONS)}")
    precision = _precision.checked(**{name: options.get(name) for name in _OPTIONS[:2]})
    if (calibrator := options.get("calibration")) is not None:
        # All the model's graphs get this dictionary. And Dynamo compares it with the next model's,
        # which would raise if both still had lists of tensors.
        calibrator = options["calibration"] = _calibrator(precision, calibrator)
    if torch.__version__ < OLDEST_RELEASE:
        raise RuntimeError(
            f"zentf needs PyTorch {OLDEST_RELEASE} or later, not {torch.__version__}"
        )
    if reason := inactive_reason() or (_needs_gradients(module) and _TRAINS):
        return _in_pytorch(module, reason)

    def for_inference(graph: fx.GraphModule, _inputs: list[Any]) -> Any:
        parameters = TracingContext.get().fw_metadata.static_input_indices
        restore_signed_products(graph)
        if calibrator:
            return calibrator.program(graph, parameters, precision)
        return Program(graph, parameters, precision)

    def for_training(graph: fx.GraphModule, _inputs: list[Any]) -> Any:
        return make_boxed_func(_in_pytorch(graph, _TRAINS))

    keep_resizing_whole(module)
    _fix_epsilons(module)
    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training,
        keep_inference_input_mutations=True,
    )(module, example_inputs)
    return compiled


def inactive_reason() -> str | None:
    return None if _library.kernels_are_wanted() else _NO_AVX2


def _calibrator(precision: Mapping[str, str], examples: Any) -> Any:
    from zentf._torch.calibrated import Calibrator  # It needs NumPy, which PyTorch does not.

    _precision.check_for_calibration(precision)
    return examples if isinstance(examples, Calibrator) else Calibrator(examples)


def _fix_epsilons(module: fx.GraphModule) -> None:
    """With dynamic=True, a layer's floats are arguments. Only a constant lets a norm be fused."""
    for node in module.graph.find_nodes(op="call_method", target="item"):
        number, argument = node.meta.get("example_value"), node.args[0].meta.get("grapharg")
        is_attribute = argument is not None and isinstance(argument.source, AttrSource)
        if (
            is_attribute
            and isinstance(number, torch.SymFloat)
            and 0 < (number.node.hint or 0) <= _LARGEST_EPSILON
        ):
            float(number)  # PyTorch then traces again, with a guard on its value.


def _needs_gradients(module: fx.GraphModule) -> bool:
    results = (
        node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes
    )
    return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in results)


def _in_pytorch(module: fx.GraphModule, reason: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        _fallbacks.note("torch.compile", reason)
        return module.forward(*arguments)

    return call
