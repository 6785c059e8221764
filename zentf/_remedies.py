"""What a user can do about a node that we cannot run."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

# The codes of nodes whose reasons come from a profile, and not from the library.
EAGER = "eager"
XLA = "xla"
UNSEEN = "unseen"


class _Remedy(NamedTuple):
    """It applies if each pattern matches. The codes are those of engine/base/refusal.h."""

    advice: str
    code: str = ".*"
    op: str = ".*"
    dtype: str | None = None  # One of the node's.
    xla_function: str = ".*"


_DATASETS = "Iterator.*|MakeIterator|.*Dataset.*"

# The first that applies is given.
_REMEDIES = (
    _Remedy("Take it out of ZENTF_DISABLE", "disabled"),
    _Remedy("Take --tf_xla_cpu_global_jit out of TF_XLA_FLAGS", "clustering"),
    _Remedy("Take --tf_xla_cpu_global_jit out of TF_XLA_FLAGS", op="_Xla(Compile|Run)"),
    _Remedy(
        "Keras does that to a convolution with groups. Call the model through zentf.compile, "
        "which takes it back if its channels are last",
        XLA,
        xla_function="_conv_xla|_jit_compiled_convolution_op",
    ),
    _Remedy(
        "Drop jit_compile, or call the model through zentf.compile, which takes most such "
        "functions back",
        f"{XLA}|other_compiler",
    ),
    _Remedy("Run it under tf.device('CPU')", "placement"),
    _Remedy("If this is Keras's predict, use zentf.compile or zentf.patch_keras", EAGER, _DATASETS),
    _Remedy("Write it in TensorFlow's ops", op="(Eager)?PyFunc.*"),
    _Remedy("Call it inside tf.function or zentf.compile", EAGER),
    _Remedy("Parse before the model, and feed it tensors", op="Parse.*|Decode(CSV|JSON|Proto).*"),
    _Remedy("Turn strings and keys into ids before the model", dtype="string"),
    _Remedy(
        "Turn strings and keys into ids before the model",
        op="(String|LookupTable|AsString|(Static)?Regex).*",
    ),
    _Remedy("Cast the inputs and the layer to float32", "type", dtype="float64"),
    _Remedy("Cast to int32 or int64", "type", dtype="int16|uint(16|32|64)"),
    _Remedy("Give this layer dtype='float32'", "rounding"),
    _Remedy("Give this layer dtype='float32'", "type", dtype="b?float16"),
    _Remedy("Call the model with training=False", "training"),
    _Remedy("If it is dropout, call the model with training=False", op="(Stateless)?Random.*"),
    _Remedy("Take what we cannot run out of the loop, which then runs as one step", op="LoopCond"),
    _Remedy(
        "Declare the inputs' shapes in the signature, and give axes and sizes as Python numbers",
        "unknown_shape",
    ),
    _Remedy("Pad with tf.pad, and pool with padding='VALID'", "attribute", op="MaxPool"),
    _Remedy("Leave out the check, as with validate=False", op="Assert|CheckNumerics"),
)

# For a node without a remedy, where TensorFlow is there to run it. The last applies to all.
_VERDICTS = (
    _Remedy("Datasets stay with TensorFlow by design. Prefetch can hide their time", op=_DATASETS),
    _Remedy(
        "Nothing to do: reading, decoding and encoding stay with TensorFlow by design",
        op="(Decode|Encode).*|(Read|Write)File",
    ),
    _Remedy(
        "Nothing to do: gradients and updates stay with TensorFlow by design",
        op=".*(Grad|Backprop).*|Resource(Sparse)?Apply.*|ResourceScatter.*|Assign.*",
        code=f"unknown_op|variable|{UNSEEN}",
    ),
    _Remedy(
        "If it is in the body of an If or While op, which plugins are not shown, move it out. "
        "Otherwise explain it in a new process, as old reports are dropped",
        UNSEEN,
    ),
    _Remedy("Nothing to do", "too_cheap"),
    _Remedy("If you can, use float32 in this part of the model", "type"),
    _Remedy("Nothing to do, unless you can write it without that", "attribute"),
    _Remedy("It serves a loop. Take the ops that we cannot run out of that", op="TensorList.*"),
    _Remedy("If you can, simplify the loop or conditional around it", "control_flow"),
    _Remedy(
        "Nothing to do, unless you can write it in ops from docs/supported-ops.md", "unknown_op"
    ),
    _Remedy("Nothing to do, unless you can change that"),
)

_FOR_PYTORCH = (
    _Remedy("Move the model and its inputs to the CPU", "placement"),
    _Remedy("Call model.eval()", "training"),
    _Remedy("If it is dropout or a batch norm, call model.eval()", op=".*(dropout|batch_norm).*"),
    _Remedy("Nothing to do", "too_cheap"),
    _Remedy("Nothing to do: writes that we cannot make stay with PyTorch", op="aten.copy_"),
    _Remedy("If you can, use float32 in this part of the model", "type"),
    _Remedy("Nothing to do, unless you can write it in ops from docs/pytorch.md", "unknown_op"),
    _Remedy("Nothing to do, unless you can change that"),
)

_FOR_ONNX = (
    _Remedy("Take it out of ZENTF_DISABLE", "disabled"),
    _Remedy("Export the model for inference", "training"),
    _Remedy("Nothing to do", f"too_cheap|placement|{UNSEEN}"),
    _Remedy(
        "Export its axes and sizes as constants, and declare its inputs' shapes", "unknown_shape"
    ),
    _Remedy("If you can, use float32 in this part of the model", "type"),
    _Remedy("Nothing to do, unless you can export it as ops from docs/onnx.md", "unknown_op"),
    _Remedy("Nothing to do, unless you can change that"),
)


def remedy(node: Mapping[str, Any]) -> str | None:
    """`node` is from a report of the library's; see tensorflow_plugin/lowering/refusals.h."""
    return next((each.advice for each in _REMEDIES if _applies(each, node)), None)


def advice(node: Mapping[str, Any]) -> str:
    """Return the remedy for a node that stays with TensorFlow, or say that there is none."""
    return remedy(node) or next(each.advice for each in _VERDICTS if _applies(each, node))


def advice_for_pytorch(node: Mapping[str, Any]) -> str:
    return next(each.advice for each in _FOR_PYTORCH if _applies(each, node))


def advice_for_onnx(node: Mapping[str, Any]) -> str:
    return next(each.advice for each in _FOR_ONNX if _applies(each, node))


def _applies(each: _Remedy, node: Mapping[str, Any]) -> bool:
    return bool(
        (not each.dtype or any(re.fullmatch(each.dtype, x) for x in node["types"]))
        and re.fullmatch(each.code, node["code"])
        and re.fullmatch(each.op, node["op"])
        and re.fullmatch(each.xla_function, node.get("xla_function") or "")
    )
