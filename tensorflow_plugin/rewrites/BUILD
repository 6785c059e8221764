load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "rewrites",
    used_by = [""],
    deps = ["graph", "schema"],
)
