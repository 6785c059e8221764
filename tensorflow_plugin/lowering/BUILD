load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "lowering",
    deps = [
        "//engine/ir",
        "//tensorflow_plugin/graphdef",
    ],
)
