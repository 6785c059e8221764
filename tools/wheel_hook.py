"""Puts the compiled files into the wheel.

They are compiled on the spot, unless ZENTF_PREBUILT names Bazel's output folder.
"""

import ctypes
import os
import platform
import runpy
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class WheelHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            sys.exit(f"zentf runs on Linux only, and this is {platform.system()}.")
        root = Path(self.root)
        # A hook is loaded by its path, so it cannot import its neighbours.
        compiler = runpy.run_path(str(root / "tools" / "compile.py"))
        if prebuilt := os.environ.get("ZENTF_PREBUILT"):
            output = root / prebuilt
        else:
            self._scratch = tempfile.TemporaryDirectory()
            output = Path(self._scratch.name)
            try:
                compiler["build"](root, output)
            except compiler["BuildError"] as error:
                sys.exit(str(error))

        plugin, module = output / compiler["PLUGIN"], output / compiler["MODULE"]
        # TensorFlow fails to import if a plugin fails to load, as when a conda environment's C++
        # runtime is older than the compiler's. Better that the installation fails.
        ctypes.CDLL(str(plugin))
        files = build_data["force_include"]
        files[str(plugin)] = f"tensorflow-plugins/{plugin.name}"
        if module.exists():
            # Other versions of Python do not see a file with this ending.
            files[str(module)] = module.stem + sysconfig.get_config_var("EXT_SUFFIX")
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"
