workspace(name = "zentf")

load("//tools/bazel:host.bzl", "configured_headers", "system_library")

# Bazel would download its own rules_cc. This one only names the built-in rules.
local_repository(
    name = "rules_cc",
    path = "tools/bazel/rules_cc",
)

# The plugin needs none of what follows. It is for the tests and the Python module.
[configured_headers(name = name) for name in ("tensorflow", "python", "pybind11")]

system_library(
    name = "gtest",
    debian_package = "libgtest-dev",
    libraries = ["gtest_main", "gtest"],
)

system_library(
    name = "simde",
    debian_package = "libsimde-dev",
)
