load("//tensorflow_plugin:flags.bzl", "COPTS")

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
        "//tensorflow_plugin/executor",
        "@pybind11",
        "@python",
    ],
)
