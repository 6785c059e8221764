load("//tools/bazel:flags.bzl", "COPTS", "LINKOPTS")

package(default_visibility = ["//visibility:public"])

# Apart from the rest, so that its test does not need the graph pass.
cc_library(
    name = "direct_call_api",
    srcs = [
        "array_api.cc",
        "direct_call_api.cc",
    ],
    hdrs = [
        "array_api.h",
        "c_api.h",
        "direct_call_api.h",
    ],
    copts = COPTS,
    deps = [
        "//tensorflow_plugin/tf",
        "//tensorflow_plugin/tf_ops",
    ],
    alwayslink = True,
)

cc_library(
    name = "plugin",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "array_api.cc",
            "direct_call_api.cc",
        ],
    ),
    hdrs = glob(["*.h"]),
    copts = COPTS,
    deps = [
        ":direct_call_api",
        "//engine/api",
        "//engine/executor",
        "//engine/ir",
        "//tensorflow_plugin/exported",
        "//tensorflow_plugin/pass",
        "//engine/runtime",
        "//tensorflow_plugin/tf",
        "//tensorflow_plugin/tf_ops",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libzentf.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = LINKOPTS + ["-Wl,--version-script=$(location exports.lds)"],
    linkshared = True,
    deps = [
        ":plugin",
        "//onnxruntime_plugin:plugin",
    ],
)
