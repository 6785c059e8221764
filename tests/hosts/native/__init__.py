"""Small C++ programs that the tests compile."""

import os
import subprocess
from pathlib import Path

from tests.support import ROOT


def compile_to(output, *sources, flags=()):
    paths = [Path(__file__).with_name(source) for source in sources]
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, "-std=c++20", f"-I{ROOT}", *paths, *flags, "-o", output], check=True)
    return output
