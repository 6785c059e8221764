load("//tools/bazel:flags.bzl", "COPTS")

cc_binary(
    name = "_zentf.so",
    srcs = ["bindings.cc"],
    copts = COPTS,
    linkopts = [
        "-pthread",
        "-ldl",
    ],
    linkshared = True,
    deps = [
        "//engine/executor",
        "@pybind11",
        "@python",
    ],
)
