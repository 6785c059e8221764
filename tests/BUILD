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
