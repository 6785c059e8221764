load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "pass",
    deps = [
        "//engine/ir",
        "//engine/rules",
        "//tensorflow_plugin/graphdef",
        "//tensorflow_plugin/lowering",
    ],
)
