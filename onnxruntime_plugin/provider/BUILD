load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "provider",
    deps = [
        "//onnxruntime_plugin/lowering",
    ],
)
