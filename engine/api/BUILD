load("//tools/bazel:layers.bzl", "layer")

layer(
    name = "api",
    deps = [
        "//engine/compiler",
        "//engine/compose",
        "//engine/executor",
    ],
    alwayslink = True,
)

# For what calls the shared library, and links none of it.
cc_library(
    name = "graph_api_header",
    hdrs = ["graph_api.h"],
    visibility = ["//visibility:public"],
    deps = ["//engine/base"],
)
