load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "lowering",
    deps = [
        "//engine/compose",
        "//engine/ir",
        "//tensorflow_plugin/graphdef",
    ],
)
