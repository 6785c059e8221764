load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "executor",
    used_by = ["", "tf_ops"],
    deps = ["compute", "runtime", "schema", "steps"],
)
