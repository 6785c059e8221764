load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "pass",
    used_by = [""],
    deps = ["graphdef", "ir", "lowering", "rules"],
)
