load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "ir",
    used_by = ["", "lowering", "pass", "rules"],
    deps = ["schema"],
)
