load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "tf_ops",
    used_by = [""],
    deps = ["executor", "runtime", "schema",  "steps", "tf"],
)
