load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "pass",
    deps = [
        "//engine/compiler",
        "//tensorflow_plugin/graphdef",
        "//tensorflow_plugin/lowering",
        "//tensorflow_plugin/region_op",
    ],
)
