load("//tools/bazel:layers.bzl", "layer")

layer(name = "runtime")
