load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "steps",
    deps = [
        "//engine/compute",
        "//engine/microkernels",
        "//engine/runtime",
        "//engine/schema",
    ],
)
