load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "compute",
    deps = [
        "//engine/microkernels",
        "//engine/runtime",
    ],
)
