load("//tools/bazel:flags.bzl", "COPTS")

cc_binary(
    name = "_zentf.so",
    srcs = ["bindings.cc"],
    copts = COPTS,
    linkopts = ["-ldl"],
    linkshared = True,
    deps = [
        "//engine/api:graph_api_header",
        "@pybind11",
        "@python",
    ],
)
