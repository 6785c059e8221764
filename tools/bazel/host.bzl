"""Repositories for headers and libraries that are already on this machine."""

_BUILD = """
cc_library(
    name = {name},
    hdrs = glob(["include/**"]),
    includes = ["include"],
    defines = {defines},
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

def _write_build_file(ctx, defines = [], linkopts = []):
    ctx.file("BUILD", _BUILD.format(name = repr(ctx.name), defines = defines, linkopts = linkopts))

def _configured_headers(ctx):
    folder = ctx.getenv("ZENTF_%s_INCLUDE" % ctx.name.upper())
    if not folder:
        fail("The headers of %s are not configured. Run ./configure.py." % ctx.name)
    ctx.symlink(folder, "include")
    defines = ctx.getenv("ZENTF_%s_DEFINES" % ctx.name.upper())
    _write_build_file(ctx, defines = defines.split(",") if defines else [])

configured_headers = repository_rule(
    doc = "The include folder that configure.py found for a Python package.",
    implementation = _configured_headers,
)

def _system_library(ctx):
    # The Makefile installs into build/tools whatever the system lacks.
    for prefix in ["/usr", "/usr/local", "%s/build/tools" % ctx.workspace_root]:
        headers = ctx.path("%s/include/%s" % (prefix, ctx.name))
        if headers.exists:
            ctx.symlink(headers, "include/" + ctx.name)
            search = ["-L%s/lib" % prefix, "-Wl,-rpath,%s/lib" % prefix] if prefix != "/usr" else []
            _write_build_file(ctx, linkopts = search + ["-l" + name for name in ctx.attr.libraries])
            return
    fail("%s is missing. Run `make tools`, or install %s." % (ctx.name, ctx.attr.debian_package))

system_library = repository_rule(
    doc = "A library whose headers are in a folder of its name.",
    implementation = _system_library,
    attrs = {"debian_package": attr.string(), "libraries": attr.string_list()},
    local = True,
)
