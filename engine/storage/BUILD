load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "storage",
    deps = [
        "//engine/runtime",
    ],
)
