load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "ops",
    used_by = [""],
    deps = ["compute", "schema", "tf"],
)
