load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "executor",
    deps = [
        "//engine/compute",
        "//engine/runtime",
        "//engine/schema",
        "//engine/steps",
        "//engine/storage",
    ],
)
