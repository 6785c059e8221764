load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "lowering",
    used_by = ["pass"],
    deps = ["graphdef", "ir"],
)
