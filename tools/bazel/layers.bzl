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

def layer(name, deps = [], **attributes):
    """A library of every source in the folder. tools/includes.py holds its files to `deps`.

    Args:
      name: the folder's name.
      deps: the layers that it depends on, besides //engine/base.
      **attributes: for cc_library.
    """
    one_unit(
        name = name,
        sources = native.glob(["**/*.cc"]),
        copts = COPTS,
        hdrs = native.glob(["**/*.h"]),
        deps = deps + ([] if name == "base" else ["//engine/base"]),
        visibility = ["//visibility:public"],
        **attributes
    )

def on_x86(values):
    return select({"//tools/bazel:x86_64": values, "//conditions:default": []})
