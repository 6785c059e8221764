"""What the BUILD files of the layers share."""

load(":flags.bzl", "COPTS")

def one_unit(name, sources, copts, **attributes):
    """A library whose sources are compiled together, so their local names must differ.

    Most of what a source costs is its headers, so this takes a third of the time.
    """
    native.cc_library(
        name = name,
        srcs = sources[-1:],
        textual_hdrs = sources[:-1],
        copts = copts + ["-include%s/%s" % (native.package_name(), each) for each in sources[:-1]],
        **attributes
    )

def layer(name, used_by, deps = []):
    """A library of every source in the folder.

    Args:
      name: the folder's name.
      used_by: the layers that may depend on it, where "" is plugin.cc. Tests always may.
      deps: the layers that it depends on.
    """
    one_unit(
        name = name,
        sources = native.glob(["**/*.cc"]),
        copts = COPTS,
        hdrs = native.glob(["**/*.h"]),
        deps = ["//tensorflow_plugin/" + dep for dep in deps + ["base"] if dep != name],
        visibility = visible_to(used_by),
    )

def visible_to(layers):
    folders = [("//tensorflow_plugin/" + name).rstrip("/") for name in layers]
    return [folder + ":__pkg__" for folder in folders] + ["//tensorflow_plugin:outside"]

def on_x86(values):
    return select({"//tools/bazel:x86_64": values, "//conditions:default": []})
