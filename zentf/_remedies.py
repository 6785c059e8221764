"""What a user can do about a node that we cannot run."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

UNSEEN = "unseen"  # The code of a node that never reached the library.


class _Remedy(NamedTuple):
    """It applies if each pattern matches. The codes are those of engine/base/refusal.h."""

    advice: str
    code: str = ".*"
    op: str = ".*"
    dtype: str | None = None  # One of the node's.


# The first that applies is given.
_REMEDIES = (
    _Remedy("Take it out of ZENTF_DISABLE", "disabled"),
    _Remedy("Take --tf_xla_cpu_global_jit out of TF_XLA_FLAGS", "clustering"),
    _Remedy("Call the model through zentf.compile, or drop jit_compile", "other_compiler"),
    _Remedy("Run it under tf.device('CPU')", "placement"),
    _Remedy("Call it inside tf.function or zentf.compile", UNSEEN),
    _Remedy("Parse before the model, and feed it tensors", op="(Parse|Decode).*"),
    _Remedy("Turn strings and keys into ids before the model", dtype="string"),
    _Remedy(
        "Turn strings and keys into ids before the model",
        op="(String|LookupTable|AsString|Regex).*",
    ),
    _Remedy("Cast the inputs and the layer to float32", "type", dtype="float64"),
    _Remedy("Cast to int32 or int64", "type", dtype="int16|uint(16|32|64)"),
    _Remedy("Give this layer dtype='float32'", "rounding"),
    _Remedy("Give this layer dtype='float32'", "type", dtype="b?float16"),
    _Remedy("Call the model with training=False", "training"),
    _Remedy("If it is dropout, call the model with training=False", op="(Stateless)?Random.*"),
    _Remedy("Declare the inputs' shapes in the signature", "unknown_shape"),
    _Remedy("Pad with tf.pad, and pool with padding='VALID'", "attribute", op="MaxPool"),
    _Remedy(
        "Resize with 'bilinear' or 'nearest', without antialias",
        op="Resize(Bicubic|Area)|ScaleAndTranslate",
    ),
    _Remedy("Write it in TensorFlow's ops", op="(Eager)?PyFunc.*"),
    _Remedy("Leave out the check, as with validate=False", op="Assert|CheckNumerics"),
    _Remedy("Take that out of the loop, which then runs as one step", op="LoopCond"),
)


def remedy(node: Mapping[str, Any]) -> str | None:
    """`node` is from a report of the library's; see tensorflow_plugin/lowering/refusals.h."""

    def applies(each: _Remedy) -> bool:
        has_type = not each.dtype or any(re.fullmatch(each.dtype, x) for x in node["types"])
        return bool(
            has_type and re.fullmatch(each.code, node["code"]) and re.fullmatch(each.op, node["op"])
        )

    return next((each.advice for each in _REMEDIES if applies(each)), None)
