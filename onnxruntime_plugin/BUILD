load("//tools/bazel:flags.bzl", "COPTS")

cc_library(
    name = "plugin",
    srcs = ["plugin.cc"],
    copts = COPTS,
    visibility = ["//visibility:public"],
    deps = ["//onnxruntime_plugin/provider"],
    alwayslink = True,
)
