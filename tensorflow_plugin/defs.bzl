"""What the BUILD files of the layers share."""

load(":flags.bzl", "COPTS")

def layer(name, used_by, deps = []):
    """A library of every source in the folder.

    Args:
      name: the folder's name.
      used_by: the layers that may depend on it, where "" is plugin.cc. Tests always may.
      deps: the layers that it depends on.
    """
    native.cc_library(
        name = name,
        srcs = native.glob(["**/*.cc"]),
        hdrs = native.glob(["**/*.h"]),
        copts = COPTS,
        deps = ["//tensorflow_plugin/" + dep for dep in deps + ["base"] if dep != name],
        visibility = visible_to(used_by),
    )

def visible_to(layers):
    folders = [("//tensorflow_plugin/" + name).rstrip("/") for name in layers]
    return [folder + ":__pkg__" for folder in folders] + ["//tensorflow_plugin:outside"]

def on_x86(values):
    return select({"//tools/bazel:x86_64": values, "//conditions:default": []})
