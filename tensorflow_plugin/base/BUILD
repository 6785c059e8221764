load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "base",
    used_by = ["", "compute", "graph", "microkernels", "ops", "rewrites", "schema", "simd", "tf"],
)
