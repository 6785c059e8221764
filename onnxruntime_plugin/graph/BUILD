load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "graph",
    deps = [
        "//engine/schema",
        "//onnxruntime_plugin/ort",
    ],
)
