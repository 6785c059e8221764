"""The number formats that a user may ask for, by the names of the arguments."""

from collections.abc import Mapping

from zentf import _library

_VALID = {
    "weights": ("float32", "bf16", "float16", "int8", "int4"),
    "activations": ("float32", "bf16", "int8", "int16"),
}

CALIBRATED = {"calibrated": "true"}  # Joins the precision of a graph that has its ranges.


def checked(**asked: str | None) -> dict[str, str]:
    """Return those that are given."""
    precision = {name: value for name, value in asked.items() if value is not None}
    for name, value in precision.items():
        if value not in _VALID[name]:
            raise ValueError(f"{name}={value!r} is unknown; valid: {', '.join(_VALID[name])}")
    return precision


def check_for_calibration(precision: Mapping[str, str]) -> None:
    activations = precision.get("activations") or _library.text("private_activations")
    if activations != "int8":
        raise ValueError(f"calibration is for activations='int8', but they are {activations!r}")
