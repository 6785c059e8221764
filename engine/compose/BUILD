load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "compose",
    deps = [
        "//engine/ir",
    ],
)
