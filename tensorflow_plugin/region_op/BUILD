load("//tools/bazel:layers.bzl", "layer")

layer(name = "region_op")
