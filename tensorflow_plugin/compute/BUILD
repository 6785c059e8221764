load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "compute",
    used_by = ["ops"],
    deps = ["microkernels"],
)
