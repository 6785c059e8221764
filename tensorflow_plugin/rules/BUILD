load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "rules",
    used_by = ["pass"],
    deps = ["ir"],
)
