load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "ir",
    deps = [
        "//engine/schema",
    ],
)
