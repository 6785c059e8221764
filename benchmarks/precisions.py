"""The plugin's precisions by short names, as the variables that choose them."""

from zentf._cli.precision import Precision

STOCK = {"TF_ENABLE_ZENDNN_OPTS": "0"}
PRECISIONS = {
    **{form: Precision(form).env() for form in ("float32", "float16", "bf16", "int8", "int4")},
    "bf16-compute": Precision(activations="bf16").env(),
    "int16": Precision(activations="int16").env(),
    "w8a8": Precision("int8", "int8").env(),
    "w4a8": Precision("int4", "int8").env(),
}
