"""Bazel loads this for every workspace."""

JDK_BUILD_TEMPLATE = ""
