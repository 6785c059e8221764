load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "tf_ops",
    deps = [
        "//engine/executor",
        "//engine/runtime",
        "//engine/schema",
        "//engine/steps",
        "//tensorflow_plugin/region_op",
        "//tensorflow_plugin/tf",
    ],
)
