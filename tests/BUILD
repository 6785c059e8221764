load("//tensorflow_plugin:flags.bzl", "COPTS", "SIMDE_COPTS")

# One binary, so that the kernels are linked once.
cc_test(
    name = "cc_tests",
    size = "large",
    srcs = glob(
        [
            "cpp/*.cc",
            "cpp/*.h",
            "kernels/*.cc",
            "kernels/*.h",
        ],
        exclude = ["cpp/pass_benchmark.cc"],
    ),
    copts = COPTS + ["-O1"],
    env = {"ZENTF_VERIFY": "1"},
    linkopts = ["-pthread"],
    deps = [
        "//tensorflow_plugin/executor",
        "//tensorflow_plugin/pass",
        "@gtest",
    ] + ["//tensorflow_plugin/microkernels:" + isa for isa in SIMDE_COPTS],
)

# What CI runs under the sanitizers: from the executor down, on this CPU's own back ends.
cc_test(
    name = "slice",
    size = "large",
    srcs = [
        "cpp/binder_test.cc",
        "cpp/machines.h",
        "cpp/memory_test.cc",
        "cpp/threads_test.cc",
        "cpp/turns_test.cc",
        "kernels/callers_test.cc",
        "kernels/determinism_test.cc",
        "kernels/many_cores_test.cc",
        "kernels/worked_examples_test.cc",
    ] + glob(
        ["kernels/*"],
        exclude = ["kernels/*_test.cc"],
    ),
    copts = COPTS,
    linkopts = ["-pthread"],
    local_defines = ["ZENTF_WITHOUT_SIMDE"],
    tags = ["manual"],
    deps = [
        "//tensorflow_plugin/executor",
        "@gtest",
    ],
)

cc_binary(
    name = "pass_benchmark",
    srcs = ["cpp/pass_benchmark.cc"] + glob(["cpp/graph_maker.*"]),
    copts = COPTS,
    tags = ["manual"],
    deps = ["//tensorflow_plugin/pass"],
)

cc_test(
    name = "tf_headers_test",
    size = "small",
    srcs = ["hosts/tf_headers_test.cc"],
    copts = COPTS,
    deps = [
        "//tensorflow_plugin/tf",
        "@tensorflow",
    ],
)
