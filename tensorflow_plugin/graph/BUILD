load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "graph",
    used_by = ["rewrites"],
    deps = ["schema"],
)
