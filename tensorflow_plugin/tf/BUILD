load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "tf",
    used_by = ["", "tf_ops"],
)
