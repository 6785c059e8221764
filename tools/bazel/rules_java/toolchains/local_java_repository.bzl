"""Bazel calls this for every workspace."""

def local_java_repository(**_attributes):
    pass
