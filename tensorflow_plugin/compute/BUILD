load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "compute",
    used_by = ["executor", "steps"],
    deps = ["microkernels", "runtime"],
)
