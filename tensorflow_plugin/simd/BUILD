load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "simd",
    used_by = ["microkernels"],
)
