load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "runtime",
    used_by = ["", "compute", "executor", "steps", "tf_ops"],
)
