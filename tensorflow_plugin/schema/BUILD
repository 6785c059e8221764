load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "schema",
    used_by = ["executor", "graphdef", "ir", "steps", "tf_ops", "pass", "rules"],
)
