load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "compiler",
    deps = [
        "//engine/compose",
        "//engine/ir",
        "//engine/rules",
    ],
)
