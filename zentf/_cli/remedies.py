"""What a user can do about a node that stays with TensorFlow."""

import re

# The first pattern that is found in "Op: reason" applies.
_REMEDIES = (
    (r"ZENTF_DISABLE", "Take it out of ZENTF_DISABLE"),
    (r"XLA clusters", "Take --tf_xla_cpu_global_jit out of TF_XLA_FLAGS"),
    (r"another compiler", "Call the model through zentf.compile, or drop jit_compile"),
    (r"not placed on a CPU", "Run it under tf.device('CPU')"),
    (r"not shown", "Call it inside tf.function or zentf.compile"),
    (r"^Parse|^Decode", "Parse before the model, and feed it tensors"),
    (
        r"=string|^String|^LookupTable|^AsString|^Regex",
        "Turn strings and keys into ids before the model",
    ),
    (r"=float64", "Cast the inputs and the layer to float32"),
    (r"=(int16|uint(16|32|64))", "Cast to int32 or int64"),
    (r"rounded|not float32.*=b?float16", "Give this layer dtype='float32'"),
    (r"channels are not last", "Build the model with data_format='channels_last'"),
    (r"is_training|^Random|^StatelessRandom", "Call the model with training=False"),
    (r"not known|not constant|too involved", "Declare the inputs' shapes in the signature"),
    (r"padding is EXPLICIT", "Pad with tf.pad, and pool with padding='VALID'"),
    (
        r"^Resize(Bicubic|Area)|^ScaleAndTranslate",
        "Resize with 'bilinear' or 'nearest', without antialias",
    ),
    (r"^(Eager)?PyFunc", "Write it in TensorFlow's ops"),
    (r"^Assert", "Leave out the check, as with validate=False"),
    (r"^LoopCond", "Take that out of the loop, which then runs as one step"),
)


def remedy(op: str, reason: str) -> str | None:
    text = f"{op}: {reason}"
    return next((advice for pattern, advice in _REMEDIES if re.search(pattern, text)), None)
