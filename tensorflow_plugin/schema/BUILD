load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "schema",
    used_by = ["graph", "ops", "rewrites"],
)
