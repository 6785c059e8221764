load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "graphdef",
    used_by = ["lowering", "pass"],
    deps = ["schema"],
)
