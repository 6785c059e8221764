load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "base",
    used_by = [
        "",
        "compute",
        "executor",
        "graphdef",
        "ir",
        "lowering",
        "microkernels",
        "pass",
        "rules",
        "runtime",
        "schema",
        "simd",
        "steps",
        "tf",
        "tf_ops",
    ],
)
