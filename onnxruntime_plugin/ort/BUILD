load("//tools/bazel:layers.bzl", "layer")

layer(name = "ort")
