load(":flags.bzl", "COPTS", "LINKOPTS")

# These may reach into any layer.
package_group(
    name = "outside",
    packages = [
        "//tests/...",
        "//zentf/...",
    ],
)

cc_library(
    name = "plugin",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = COPTS,
    visibility = [":outside"],
    deps = [
        "//tensorflow_plugin/executor",
        "//tensorflow_plugin/ir",
        "//tensorflow_plugin/pass",
        "//tensorflow_plugin/runtime",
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
    visibility = ["//visibility:public"],
    deps = [":plugin"],
)
