load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "lowering",
    deps = [
        "//engine/api",
        "//onnxruntime_plugin/graph",
    ],
)
