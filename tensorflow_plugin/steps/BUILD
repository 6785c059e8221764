load("//tensorflow_plugin:defs.bzl", "layer")

layer(
    name = "steps",
    used_by = ["executor", "tf_ops"],
    deps = ["compute", "microkernels",  "runtime", "schema"],
)
