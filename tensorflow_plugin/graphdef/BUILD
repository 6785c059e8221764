load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "graphdef",
    deps = [
        "//engine/schema",
    ],
)
