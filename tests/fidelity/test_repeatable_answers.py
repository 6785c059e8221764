"""An answer does not depend on earlier calls, on other callers, or on its place in a batch."""

import pytest

from tests.fidelity.common import run_cases


def test_op_determinism():
    run_cases("determinism_cases.py")


@pytest.mark.parametrize(
    "setting",
    [
        "ZENTF_WEIGHTS=bf16",
        "ZENTF_WEIGHTS=int8",
        "ZENTF_WEIGHTS=int4",
        "TF_ZENDNN_PLUGIN_BF16=1",
        "ZENTF_ACTIVATIONS=int8",
    ],
)
def test_number_format(setting):
    name, value = setting.split("=")
    run_cases("number_format_cases.py", **{name: value})
