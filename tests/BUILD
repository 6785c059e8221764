load("//tools/bazel:layers.bzl", "one_unit")
load("//tools/bazel:flags.bzl", "COPTS", "SIMDE_COPTS")

HARNESS = glob(
    ["kernels/*.cc"],
    exclude = ["kernels/*_test.cc"],
)

# What CI runs under the sanitizers: from the executor down, on this CPU's own back ends.
SLICE = [
    "cpp/binder_test.cc",
    "cpp/control_flow_test.cc",
    "cpp/direct_call_test.cc",
    "cpp/held_weight_test.cc",
    "cpp/memory_test.cc",
    "cpp/threads_test.cc",
    "cpp/turns_test.cc",
    "kernels/callers_test.cc",
    "kernels/determinism_test.cc",
    "kernels/many_cores_test.cc",
    "kernels/worked_examples_test.cc",
]

KERNEL_TESTS = glob(
    ["kernels/*_test.cc"],
    exclude = SLICE,
)

OTHER_TESTS = glob(
    ["cpp/*.cc"],
    exclude = SLICE + ["cpp/pass_benchmark.cc"],
)

[one_unit(
    name = name,
    testonly = True,
    hdrs = glob([
        "cpp/*.h",
        "kernels/*.h",
    ]),
    copts = COPTS + copts,
    sources = sources,
    tags = ["manual"],
    deps = [
        "//engine/executor",
        "@gtest",
    ] + deps,
    alwayslink = True,
) for name, sources, copts, deps in [
    # The references need optimising, and the tests that call them do not.
    ("harness", HARNESS, ["-O1"], []),
    ("native_harness", HARNESS, ["-DZENTF_WITHOUT_SIMDE"], []),
    ("sliced_tests", SLICE, ["-O0"], ["//tensorflow_plugin:direct_call_api"]),
    ("kernel_tests", KERNEL_TESTS, ["-O0"], []),
    ("other_tests", OTHER_TESTS, ["-O0"], [
        "//tensorflow_plugin/exported",
        "//tensorflow_plugin/pass",
    ]),
]]

# One binary, so that the kernels are linked once.
cc_test(
    name = "cc_tests",
    size = "large",
    env = {"ZENTF_VERIFY": "1"},
    linkopts = ["-pthread"],
    shard_count = 2,
    deps = [
        ":harness",
        ":kernel_tests",
        ":other_tests",
        ":sliced_tests",
    ] + ["//engine/microkernels:" + isa for isa in SIMDE_COPTS],
)

cc_test(
    name = "slice",
    size = "large",
    linkopts = ["-pthread"],
    tags = ["manual"],
    deps = [
        ":native_harness",
        ":sliced_tests",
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
