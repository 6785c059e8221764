load("//tensorflow_plugin:defs.bzl", "on_x86", "visible_to")
load(
    "//tensorflow_plugin:flags.bzl",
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
    visibility = visible_to(["", "compute", "executor", "steps"]),
    deps = [":portable"] + on_x86([":" + isa for isa in X86_COPTS]),
)

[cc_library(
    name = isa,
    srcs = SOURCES + HEADERS,
    copts = COPTS + copts,
    deps = ["//tensorflow_plugin/simd"],
) for isa, copts in dict(X86_COPTS, portable = PORTABLE_COPTS).items()]

[cc_library(
    name = isa,
    testonly = True,
    srcs = SOURCES + HEADERS,
    copts = COPTS + copts + on_x86(SIMDE_X86_COPTS),
    visibility = visible_to([]),
    deps = [
        "//tensorflow_plugin/simd",
        "@simde",
    ],
) for isa, copts in SIMDE_COPTS.items()]
