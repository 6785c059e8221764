load("//tools/bazel:layers.bzl", "on_x86")
load(
    "//tools/bazel:flags.bzl",
    "COPTS",
    "DISPATCH",
    "PORTABLE_COPTS",
    "SIMDE_COPTS",
    "SIMDE_X86_COPTS",
    "X86_COPTS",
)

HEADERS = glob(["*.h"])

SOURCES = glob(
    ["*.cc"],
    exclude = [DISPATCH],
)

cc_library(
    name = "microkernels",
    srcs = [DISPATCH],
    hdrs = HEADERS,
    copts = COPTS,
    visibility = ["//visibility:public"],
    deps = [":portable"] + on_x86([":" + isa for isa in X86_COPTS]),
)

[cc_library(
    name = isa,
    srcs = SOURCES + HEADERS,
    copts = COPTS + copts,
    deps = ["//engine/simd"],
) for isa, copts in dict(X86_COPTS, portable = PORTABLE_COPTS).items()]

[cc_library(
    name = isa,
    testonly = True,
    srcs = SOURCES + HEADERS,
    copts = COPTS + copts + on_x86(SIMDE_X86_COPTS),
    visibility = ["//tests:__pkg__"],
    deps = [
        "//engine/simd",
        "@simde",
    ],
) for isa, copts in SIMDE_COPTS.items()]
