"""These tests need PyTorch and no TensorFlow. `make test-torch` runs them."""

import pytest
import torch

pytest.register_assert_rewrite("tests.torch.common")


@pytest.fixture(autouse=True)
def fresh_inference():
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
