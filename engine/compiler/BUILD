load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "compiler",
    deps = [
        "//engine/ir",
        "//engine/rules",
    ],
)
