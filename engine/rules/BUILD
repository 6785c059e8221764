load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "rules",
    deps = [
        "//engine/ir",
    ],
)
