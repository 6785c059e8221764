"""Which model to run and on what, with the checks that need no TensorFlow."""

from dataclasses import dataclass, field
from pathlib import Path

from zentf._failure import Failure
from zentf._saved.faults import (
    file_fault,
    is_exported,
    is_onnx,
    is_saved_model,
    model_fault,
    zip_fault,
)

_MOST_DIGITS = 18  # What a dimension's 64 bits can always hold.


@dataclass(frozen=True)
class Request:
    model: Path
    signature: str | None = None
    inputs: Path | None = None
    batch: int | None = None
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # "" is the only input.
    calibration: Path | None = None

    @property
    def is_exported(self) -> bool:
        return is_exported(self.model)

    @property
    def is_onnx(self) -> bool:
        return is_onnx(self.model)

    def __post_init__(self) -> None:
        if fault := file_fault(self.model) if self.is_onnx else model_fault(self.model):
            raise Failure(f"{self.model}: {fault}")
        if self.is_onnx and self.calibration:
            raise Failure(f"{self.model}: calibrate an ONNX file with onnxruntime.quantization")
        if self.signature and not is_saved_model(self.model):
            raise Failure(f"{self.model}: --signature is for a SavedModel; this model has none")
        if self.inputs and (self.batch or self.shapes):
            raise Failure(
                f"{self.inputs}: --inputs gives the shapes, so leave out --batch and --shape"
            )
        for path in filter(None, (self.inputs, self.calibration)):
            if fault := file_fault(path) or zip_fault(path, ".npz"):
                raise Failure(f"{path}: {fault}")


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """Read NAME=1,224,224,3 or the same without a name."""
    name, _, sizes = text.rpartition("=")
    parts = [part.strip() for part in sizes.replace("x", ",").split(",")] if sizes else []
    if not all(part.isdecimal() for part in parts):
        raise Failure(f"--shape {text}: expected whole numbers, as in --shape image=1,224,224,3")
    if any(len(part) > _MOST_DIGITS for part in parts):
        raise Failure(f"--shape {text}: a size is too large")
    return name, tuple(map(int, parts))
