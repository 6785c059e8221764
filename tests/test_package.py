"""The public surface of the Python package."""

import re
from pathlib import Path

import pytest
import tensorflow as tf

import zentf
from tests.support import ROOT, run_snippet
from tests.support.graphs import random, run


def test_version_and_config():
    header = (ROOT / "engine/base/version.h").read_text()
    assert zentf.__version__ == re.search(r'kVersion = "(.+)"', header)[1]
    assert zentf.__config__ == zentf.show_config()
    assert f"zentf Version: {zentf.__version__}\n" in zentf.__config__
    with pytest.raises(AttributeError, match="no attribute 'version'"):
        _ = zentf.version


def test_library_path_is_where_tensorflow_looks():
    site_packages = Path(tf.__file__).parents[1]
    assert Path(zentf.library_path()) == site_packages / "tensorflow-plugins" / "libzentf.so"


def test_kernel_calls_count_what_tensorflow_ran():
    weights = tf.Variable(random(64, 32))
    _, calls = run(lambda x: tf.nn.relu(x @ weights), random(8, 64))
    assert (calls["_ZentfRegion"], calls["_ZentfMatMul"], calls["_ZentfConv"]) == (1, 1, 0)


def test_using_the_package_does_not_import_tensorflow():
    printed = run_snippet(
        """
        import sys, zentf
        zentf.show_config()
        calls = zentf.kernel_calls()
        print(calls["_ZentfMatMul"], {"tensorflow", "numpy"} & set(sys.modules))
        """
    )
    assert printed.stdout == "0 set()\n"
