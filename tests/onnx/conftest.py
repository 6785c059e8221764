"""These tests need ONNX Runtime and no TensorFlow. `make test-onnx` runs them."""

import os

import pytest

pytest.register_assert_rewrite("tests.onnx.common")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
