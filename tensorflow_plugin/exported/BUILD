load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "exported",
    deps = [
        "//engine/api",
        "//engine/storage",
        "//tensorflow_plugin/lowering",
    ],
)
