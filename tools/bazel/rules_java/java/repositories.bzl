"""Bazel calls these for every workspace. Nothing here builds Java with Bazel."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
